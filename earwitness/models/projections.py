"""Linear layers that decode quickly on a CPU, with the same weights and results."""

from torch import Tensor, nn

FEW_ROWS = 128


class Projection(nn.Linear):
    """For the few rows of a decoding step, a CPU's BLAS takes up to half the time with the weight on the left."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.shape[:-1].numel() > FEW_ROWS:
            return super().forward(x)
        rows = (self.weight @ x.reshape(-1, self.in_features).T).T.contiguous()
        return (rows if self.bias is None else rows + self.bias).view(*x.shape[:-1], -1)


def quicken(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Projection
