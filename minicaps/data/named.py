"""The data sets that have a name. docs/data.md credits them."""

from collections.abc import Callable

import numpy as np

from minicaps.data.dataset import Dataset, split
from minicaps.data.downloads import Source, fetch
from minicaps.data.idx import load_idx_folder

MNIST = Source(
    ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
    {
        "train-images-idx3-ubyte.gz": "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
)
FASHION_MNIST = Source(
    ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
    {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    },
)
_FASHION_CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def digits() -> Dataset:
    """scikit-learn's 1,797 digits of 8×8 pixels; a fixed fifth is the test part."""
    from sklearn.datasets import load_digits

    bundle = load_digits()
    images = (bundle.images[..., None] / 16).astype(np.float32)
    return split(images, bundle.target, [str(name) for name in bundle.target_names], test_share=0.2)


def wine() -> Dataset:
    """scikit-learn's 178 wines with 13 measurements each, unscaled; a fixed 30% is the test part."""
    from sklearn.datasets import load_wine

    bundle = load_wine()
    return split(bundle.data.astype(np.float32), bundle.target, ("1", "2", "3"), test_share=0.3)


NAMED: dict[str, Callable[[], Dataset]] = {
    "digits": digits,
    "wine": wine,
    "mnist": lambda: load_idx_folder(fetch("mnist", MNIST)),
    "fashion-mnist": lambda: load_idx_folder(fetch("fashion-mnist", FASHION_MNIST), _FASHION_CLASSES),
}
