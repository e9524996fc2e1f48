"""How a sweep ends: best.yaml, a plot and a summary."""

from collections import Counter

import yaml

from earwitness.runs.folder import Record, Run
from earwitness.runs.trials import TRIALS, Ledger

BEST, PLOT = "best.yaml", "plot.svg"
OUTPUTS = (BEST, PLOT, TRIALS)


def conclude(run: Run, ledger: Ledger, metric: str, config: Record, more: Record) -> Record:
    from earwitness.report.sweep import plot_trials

    best = ledger.best()
    run.write(BEST, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())
    run.write(PLOT, plot_trials(ledger.trials, best, metric))
    states = Counter(trial.state for trial in ledger.trials)
    summary = {"figure": metric, "score": best.score, "point": best.point, "trials": states, "config": run.path(BEST)}
    return run.finish(summary | more)


def describe(summary: Record) -> str:
    point = ", ".join(f"{name} {f'{x:.4g}' if isinstance(x, float) else x}" for name, x in summary["point"].items())
    lines = [f"Trials: {', '.join(f'{count} {state}' for state, count in summary['trials'].items())}"]
    lines.append(f"Best dev {summary['figure']}: {summary['score']:.2f}, at {point}")
    if "cross_validated" in summary:
        lines.append(f"Cross-validated: {summary['cross_validated']:.2f}. Expect this on new data, not the best.")
        lines.append(f"With the settings as given: {summary['as_given']:.2f}")
    if "failed" in summary["trials"]:
        lines.append(f"{TRIALS} has the errors of the trials that failed.")
    return "\n".join([*lines, f"Use it with --config {summary['config']}"])
