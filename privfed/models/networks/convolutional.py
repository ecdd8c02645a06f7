"""The fastest path for chains of convolutions, which calls the tuned layers directly and needs no `vmap`."""

from torch import Tensor, nn

from privfed.models.networks.kernels import Geometry, as_groups, as_lanes, laid_out
from privfed.models.networks.layers import Pass
from privfed.models.networks.network import Outputs
from privfed.models.networks.pooling import FeaturePooling
from privfed.models.networks.stacked import StackedNetwork
from privfed.tasks import Task

_TRAINED = (nn.Conv2d, nn.GroupNorm, nn.Linear)
_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU)
_POOLING = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)


class ConvolutionalNetwork(StackedNetwork):
    """A chain of convolutions that ends in linear layers."""

    def __init__(self, module: nn.Sequential, task: Task, activations: int | None = None) -> None:
        super().__init__(module, task, activations)
        places = {id(parameter): place for place, parameter in enumerate(module.parameters())}
        self._layers = [(layer, [places[id(own)] for own in layer.parameters()]) for layer in module]
        self._pooled = {position for position in range(1, len(module)) if _is_block(list(module)[position - 1 :])}

    @staticmethod
    def fits(module: nn.Module) -> bool:
        """Convolutions, a flattening and linear layers. Exact types only, since a subclass may compute anything."""
        if type(module) is not nn.Sequential:
            return False
        kinds = [type(layer) for layer in module]
        if kinds.count(nn.Flatten) != 1:
            return False
        middle = kinds.index(nn.Flatten)
        return (
            (kinds[0], kinds[-1]) == (nn.Conv2d, nn.Linear)
            and all(kind in (nn.Conv2d, nn.GroupNorm, *_ELEMENTWISE, *_POOLING) for kind in kinds[:middle])
            and all(kind in (nn.Linear, FeaturePooling, *_ELEMENTWISE) for kind in kinds[middle + 1 :])
            and (module[middle].start_dim, module[middle].end_dim) == (1, -1)
            and all(_is_plain(layer) for layer in module if isinstance(layer, _TRAINED))
            and all(parameter.requires_grad for parameter in module.parameters())
            and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())
        )

    def _tuned(self, stack: Pass, x: Tensor, is_training: bool) -> Outputs:
        features, leading, done = x, x.shape[:2], 0
        for position, (layer, places) in enumerate(self._layers):
            if position < done:
                continue
            weight, bias = places[0] if places else 0, places[1] if len(places) > 1 else None
            if isinstance(layer, nn.Conv2d):
                geometry = Geometry(layer.stride, tuple(map(int, layer.padding)), layer.dilation, layer.groups)
                x = stack.convolution(x, weight, bias, geometry)
            elif isinstance(layer, nn.GroupNorm):
                pooled = position in self._pooled and x.shape[3] % 2 == x.shape[4] % 2 == 0
                affine = (stack.handed[place] for place in places)
                x = stack.group_norm(x, next(affine), next(affine), layer.num_groups, layer.eps, pooled)
                done = position + 3 if pooled else done
            elif isinstance(layer, nn.Linear):
                features, x = x, stack.linear(x, weight, bias)
            elif isinstance(layer, nn.Flatten):
                images = as_groups(x)
                if images.requires_grad:
                    images.register_hook(laid_out)  # or the last block's gradients have channels first
                x = as_lanes(images, leading).flatten(2)
            else:
                x = as_lanes(layer(as_groups(x)), leading) if isinstance(layer, _POOLING) else layer(x)
        return Outputs(features, x)


def _is_block(layers: list[nn.Module]) -> bool:
    """Whether they start with a convolution, a group norm, ReLU and 2×2 average pooling."""
    if [type(layer) for layer in layers[:4]] != [nn.Conv2d, nn.GroupNorm, nn.ReLU, nn.AvgPool2d]:
        return False
    pool = layers[3]
    return (pool.kernel_size, pool.stride, pool.padding, pool.divisor_override) == (2, 2, 0, None)


def _is_plain(layer: nn.Module) -> bool:
    names = [name for name, _ in layer.named_parameters()]
    if isinstance(layer, nn.Conv2d) and (layer.padding_mode != "zeros" or isinstance(layer.padding, str)):
        return False
    return names == ["weight", "bias"] or (
        names == ["weight"] and layer.bias is None and type(layer) is not nn.GroupNorm
    )
