"""Faults to plant in real actors. An engine's environment must be able to import this."""

from actors import engines


def learner_whose_completions_see_each_other(*arguments):
    from actors.learner import ZeroRank
    from earwitness.models import attention, layers

    layers.dense_mask = lambda ends, device: attention.dense_mask(0 * ends + len(ends), device)
    learner = ZeroRank(*arguments)
    learner.gradients.layers.compile = lambda _: layers.Layers.compile(learner.gradients.layers, "eager")
    return learner


def engine_that_ignores_adapters(*arguments):
    engine = engines.build_engine(*arguments)
    engine.use = lambda version: None
    return engine


def vllm_that_loses_deepstack(model, plan, workload):
    if plan.vllm and plan.compiled:
        from earwitness.failures import EngineFault

        raise EngineFault("vLLM failed to start (no CUDA graphs).")
    engine = engines.build_engine(model, plan, workload)
    if plan.vllm:
        engine.llm.apply_model(lambda network: setattr(network, "_cache_deepstack_input_embeds", lambda *_: None))
    return engine
