"""A GPU made of torch's fake CUDA tensors, which have a device, a shape and a type, but no values.

Tensors on the host stay real. Whatever is read back is zero, or what the test supplies.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Tensor = torch.Tensor
_READS = {Tensor.cpu, Tensor.tolist, Tensor.item, Tensor.__bool__, Tensor.__int__, Tensor.__float__}
# CUDA's kernels refuse operands of two types here, and fake tensors do not look.
_ONE_TYPE = {
    *(F.linear, F.conv1d, F.conv2d, F.conv_transpose2d, F.layer_norm, F.prelu, F.grid_sample),
    *(F.scaled_dot_product_attention, torch.matmul, Tensor.matmul, Tensor.index_copy_),
}


class HostAccess(AssertionError):
    """Something that a CUDA graph cannot hold."""


def _tensors(*values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _names(kind, *values):
    named = (value for value in values if isinstance(value, str | torch.device))
    return any(str(value).startswith(kind) for value in named)


class _DeviceOnly(TorchDispatchMode):
    """Fake tensors raise by themselves where a shape would depend on values, as in `nonzero`."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not all(tensor.is_cuda for tensor in _tensors(args, kwargs, result)):
            raise HostAccess(f"{func} uses the host's memory")
        return result


class FakeGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._mode, self._capture = FakeTensorMode(allow_non_fake_inputs=True), None
        self.values = lambda tensor: torch.zeros(tensor.shape, dtype=tensor.dtype)
        self.events = []  # reads, convolutions, and all that is asked of streams and graphs

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        kwargs.pop("pin_memory", None)
        fake = any(isinstance(tensor, FakeTensor) for tensor in _tensors(args, kwargs))
        to_gpu = _names("cuda", kwargs.get("device"), *(args if func is Tensor.to else ()))
        if func is torch.tensor and to_gpu:
            return self._upload(func(*args, **kwargs | {"device": "cpu"}))
        if func is Tensor.to and (fake or to_gpu) and not isinstance(args[0], FakeTensor):
            return self._upload(args[0], torch._C._nn._parse_to(*args[1:], **kwargs)[1])
        if not (fake or to_gpu):
            return func(*args, **kwargs)
        if func in _READS or (func is Tensor.to and _names("cpu", kwargs.get("device"), *args)):
            self._host("read")
            return func(self.values(args[0]), *args[1:], **kwargs)
        if func is Tensor.copy_ and not isinstance(args[0], FakeTensor):
            self._host("download")
            return args[0].zero_()
        if func is Tensor.record_stream:
            return self.events.append(f"kept for {args[1].name}")
        if func in _ONE_TYPE and len({t.dtype for t in _tensors(args, kwargs) if t.is_floating_point()}) > 1:
            raise TypeError(f"{func.__name__} is given tensors of two types")
        if func is F.conv2d:
            self.events.append(("conv", *args[0].shape))
        with ExitStack() as stack:
            stack.enter_context(self._mode)
            if self._capture:
                stack.enter_context(_DeviceOnly())
            return func(*args, **kwargs)

    def _upload(self, tensor, dtype=None):
        self._host("upload")
        with self._mode:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device="cuda"
            )

    def _host(self, event):
        if self._capture:
            raise HostAccess(f"a {event} while a graph is recorded")
        self.events.append(event)

    def stream(self, name):
        stream = mock.create_autospec(_REAL_STREAM, instance=True)
        stream.name = name
        stream.wait_stream.side_effect = lambda other: self.events.append(f"{name} waits for {other.name}")
        stream.synchronize.side_effect = lambda: self._host("wait")
        stream.record_event.return_value.synchronize.side_effect = lambda: self._host("wait")
        return stream

    @contextmanager
    def on(self, stream):
        self.events.append(f"on {stream.name}")
        yield
        self.events.append(f"off {stream.name}")

    def graph(self):
        def begin(pool=None, capture_error_mode="global"):
            self._capture = graph
            self.events.append("capture")

        graph = mock.create_autospec(_REAL_GRAPH, instance=True)
        graph.capture_begin.side_effect = begin
        graph.capture_end.side_effect = lambda: setattr(self, "_capture", None)
        graph.replay.side_effect = lambda: self.events.append("replay")
        return graph


_REAL_STREAM, _REAL_GRAPH = torch.cuda.Stream, torch.cuda.CUDAGraph


def _apply(module, convert, recurse=True):
    """`Module.to` would swap each tensor's insides, which a real and a fake one cannot do."""
    for each in module.modules():
        for held in (each._parameters, each._buffers):
            held.update({name: convert(value.detach()) for name, value in held.items() if value is not None})
    return module


@contextmanager
def fake_gpu():
    gpu = FakeGpu()
    main = gpu.stream("main")
    cuda = {
        # Classes, because libraries that are imported meanwhile name them in annotations.
        "Stream": type("Stream", (), {"__new__": lambda cls, device: gpu.stream("side")}),
        "CUDAGraph": type("CUDAGraph", (), {"__new__": lambda cls: gpu.graph()}),
        "current_stream": lambda device: main,
        "stream": gpu.on,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch.nn.Module, "_apply", _apply),
        mock.patch.object(FakeTensor, "tolist", Tensor.tolist),
        gpu,
    ):
        yield gpu
