"""PEFT's LoRA layers on a network's decoder, and the way weights get in and out of them."""

from collections.abc import Iterator
from contextlib import contextmanager

import peft
import torch
from peft.tuners import lora
from torch import Tensor, nn

from earwitness.errors import UserError
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.network import Network


class FusedLinear(lora.Linear):
    """The update joins the output inside one product. PEFT's own layer casts `x`, and passes over the output thrice."""

    def forward(self, x: Tensor) -> Tensor:
        base, low = self.base_layer(x), x.flatten(0, -2) @ self.lora_A["default"].weight.T
        up, scale = self.lora_B["default"].weight, self.scaling["default"]
        return torch.addmm(base.flatten(0, -2), low, up.T, alpha=scale).view_as(base)


class Lora:
    """Adapts `network` in place. The new parameters are float32 whatever the base is."""

    def __init__(self, network: Network, start: Adapter | LoraSettings) -> None:
        self.alpha, self.rank = start.alpha, start.rank
        targets = start.modules if isinstance(start, Adapter) else list(start.targets)
        config = peft.LoraConfig(r=self.rank, lora_alpha=self.alpha, target_modules=targets)
        self._peft = peft.get_peft_model(network.decoder, config)
        for layer in network.decoder.modules():
            if type(layer) is lora.Linear and isinstance(layer.base_layer, nn.Linear):
                layer.__class__ = FusedLinear
        self.parameters: dict[str, nn.Parameter] = {
            name.replace(".default.", "."): parameter
            for name, parameter in network.decoder.named_parameters()
            if ".lora_" in name
        }
        if isinstance(start, Adapter):
            self.load(start)

    def fits(self, adapter: Adapter) -> bool:
        same_scale = (adapter.alpha, adapter.rank) == (self.alpha, self.rank)
        return same_scale and adapter.weights.keys() == self.parameters.keys()

    @torch.no_grad()
    def load(self, adapter: Adapter) -> None:
        wanted = {(name, tuple(parameter.shape)) for name, parameter in self.parameters.items()}
        if odd := wanted ^ {(name, weight.shape) for name, weight in adapter.weights.items()}:
            raise UserError(
                f"The adapter does not fit this model: {min(odd)[0]} is missing, extra or of another shape. "
                "Give the model that it was trained on."
            )
        for name, tensor in adapter.tensors().items():
            self.parameters[name].copy_(tensor)

    @torch.no_grad()
    def export(self, dtype: torch.dtype = torch.float32) -> Adapter:
        """In one copy from the device."""
        flat = torch.cat([parameter.flatten() for parameter in self.parameters.values()]).to(dtype).cpu()
        parts = self.unflatten(flat.view(torch.int16) if dtype == torch.bfloat16 else flat)
        return Adapter(self.alpha, {name: part.numpy() for name, part in zip(self.parameters, parts, strict=True)})

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """Views in the parameters' shapes."""
        parts = flat.split([parameter.numel() for parameter in self.parameters.values()])
        return [part.view_as(parameter) for part, parameter in zip(parts, self.parameters.values(), strict=True)]

    def tensors(self, adapter: Adapter) -> dict[str, Tensor]:
        """An adapter of this shape, on this device."""
        return {name: tensor.to(self.parameters[name]) for name, tensor in adapter.tensors().items()}

    @contextmanager
    def swapped(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """Compute with other weights for a while, with no copy and no gradient."""
        own = {name: parameter.data for name, parameter in self.parameters.items()}
        try:
            for name, parameter in self.parameters.items():
                parameter.data = tensors[name]
            with torch.no_grad():
                yield
        finally:
            for name, parameter in self.parameters.items():
                parameter.data = own[name]

    def remove(self) -> None:
        self._peft.unload()
