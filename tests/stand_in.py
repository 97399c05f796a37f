"""A stand-in for CuPy that computes with NumPy, refuses what CuPy 13 refuses, and logs transfers and waits.

It is stricter in two ways: `np.sum(device_array)` raises instead of dispatching, and only listed functions exist.
"""

import copy
import operator
import types
import weakref

import numpy as np

events = []  # ("to_device" | "to_host" | "wait", shape)
_owners = weakref.WeakValueDictionary()  # so that a view's `base` is the very array that it was taken from


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item) for item in value)
    return value


def _wrap(value):
    if isinstance(value, list):
        return [_wrap(item) for item in value]
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value  # reductions stay 0-d


def _lift(function, refused=("where",)):
    def lifted(*args, **kwargs):
        for name in set(refused) & set(kwargs):
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        return _wrap(function(*_unwrap(args), **{name: _unwrap(value) for name, value in kwargs.items()}))

    return lifted


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data):
        self._data = data
        if data.base is None:
            _owners.setdefault(id(data), self)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, *args):
        return NotImplemented

    def __deepcopy__(self, memo):
        return ndarray(copy.deepcopy(self._data))

    def __len__(self):
        return len(self._data)

    @property
    def base(self):
        return None if self._data.base is None else _owners.setdefault(id(self._data.base), ndarray(self._data.base))

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._data.ctypes.data)

    def get(self):
        events.append(("to_host", self.shape))
        return self._data.copy()

    def _index(self, key):
        key = _unwrap(key)
        if any(isinstance(k, np.ndarray) and k.dtype == bool for k in (key if isinstance(key, tuple) else [key])):
            events.append(("wait", self.shape))
        return key

    def __getitem__(self, key):
        return _wrap(self._data[self._index(key)])

    def __setitem__(self, key, value):
        self._data[self._index(key)] = _unwrap(value)


def _waiting(convert):
    def method(self):
        events.append(("wait", self.shape))
        return convert(self._data)

    return method


def _in_place(function):
    def method(self, other):
        function(self._data, _unwrap(other))
        return self

    return method


for _name in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags", "T"):
    setattr(ndarray, _name, property(_lift(operator.attrgetter(_name))))
for _name in "astype copy reshape ravel transpose swapaxes repeat sum mean var max min argmax all any".split():  # noqa: SIM905
    setattr(ndarray, _name, _lift(getattr(np.ndarray, _name), refused=("where", "initial")))
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(ndarray, _form, _lift(getattr(np.ndarray, _form)))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"i{_name}")))
for _name in ("neg", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(ndarray, f"__{_name}__", _lift(getattr(operator, _name)))
for _convert in (float, int, bool):
    setattr(ndarray, f"__{_convert.__name__}__", _waiting(_convert))


def _asarray(x, dtype=None):
    if isinstance(x, ndarray):
        return x if dtype is None or x.dtype == dtype else x.astype(dtype)
    events.append(("to_device", np.shape(x)))
    return ndarray(np.array(x, dtype))


cupy = types.ModuleType("cupy")
cupy.ndarray, cupy.asarray, cupy.asnumpy = ndarray, _asarray, ndarray.get
cupy.fuse = _lift
cupy.einsum = _lift(np.einsum, refused=("out",))
cupy.add = types.SimpleNamespace(at=_lift(np.add.at))
cupy.lib = types.SimpleNamespace(
    stride_tricks=types.SimpleNamespace(as_strided=_lift(np.lib.stride_tricks.as_strided, refused=("writeable",)))
)
cupy.cuda = types.SimpleNamespace(is_available=lambda: True, Device=lambda: types.SimpleNamespace(mem_info=(8e9, 8e9)))
for _name in """
    abs arange ascontiguousarray broadcast_to concatenate empty exp eye full isfinite kron log matmul maximum ones pad
    multiply subtract may_share_memory shares_memory split sqrt stack tanh tensordot tri where zeros zeros_like
""".split():  # noqa: SIM905
    setattr(cupy, _name, _lift(getattr(np, _name)))
