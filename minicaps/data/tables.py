"""Tables of numbers with a label column: which column is which."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from minicaps.data.cells import LABEL_NAMES, NUMBER, Cells, read_cells
from minicaps.data.dataset import Dataset, class_indices, split

_INDEX_NAMES = ("", "unnamed: 0", "index", "id", "#", "no", "no.", "nr", "row")
_NAME_IT = "Name the label column with --label: its name, or its number counted from 0."


def load_table(path: Any, label: str | int | None, seed: int, layout: Mapping[str, Any] | None = None) -> Dataset:
    """30% of the rows become the test part. With an earlier table's `layout`, the columns are read as its were."""
    known = layout if layout and "features" in layout else None
    cells = read_cells(path, str(label).strip().casefold() if label is not None else _label_name(known))
    if known and label is None:
        features, j = _columns_like(cells, known)
        if j is None:
            raise ValueError(f"{path} has the model's features but no label column, so there is nothing to score")
    else:
        index = [0] if _is_index(cells) else []
        j = _find_label(cells, index) if label is None else _label_column(cells, label)
        features = [k for k in cells.rows if k != j and k not in index]
        if index and j != 0:
            warnings.warn(f"{path}: {cells.column(0)} is taken as an index, and left out", stacklevel=2)
        if known and known["names"] and cells.names:
            features = _columns_like(cells, known)[0]
    if not features:
        raise ValueError(f"{path} has no column but the label. Separate cells by commas, semicolons, tabs or spaces.")
    labels, classes = _labels(cells, j)
    data = split(cells.numbers(features), labels, classes, 0.3, seed)
    return data._replace(layout={"width": cells.rows.shape[1], "features": features, "label": j, "names": cells.names})


def read_rows(path: Any, layout: Mapping[str, Any]) -> tuple[list[int], np.ndarray]:
    """The row numbers and the features of a table like the one that had `layout`, with its label column or without."""
    cells = read_cells(path, _label_name(layout))
    return cells.rows.index.tolist(), cells.numbers(_columns_like(cells, layout)[0])


def _label_name(layout: Mapping[str, Any] | None) -> str | None:
    return layout["names"][layout["label"]].casefold() if layout and layout["names"] else None


def _columns_like(cells: Cells, layout: Mapping[str, Any]) -> tuple[list[int], int | None]:
    """The features and the label: by name if both tables have a header, and otherwise by place."""
    features, label, width = layout["features"], layout["label"], cells.rows.shape[1]
    if cells.names and layout["names"] and cells.names != layout["names"]:
        found = [_named(cells, layout["names"][j]) for j in features]
        if None in found:
            missing = layout["names"][features[found.index(None)]]
            raise ValueError(f"{cells.path} has no column {missing!r}, which the model was trained on")
        return [j for j in found if j is not None], _named(cells, layout["names"][label])
    if cells.names and not layout["names"]:  # the header tells an index and a label wherever they stand
        rest = [j for j, name in enumerate(cells.names) if j or name.casefold() not in _INDEX_NAMES]
        named = [j for j in rest if cells.names[j].casefold() in LABEL_NAMES]
        if len(rest) == len(features) + len(named) and len(named) <= 1:
            return [j for j in rest if j not in named], next(iter(named), None)
    if width == layout["width"]:
        return features, label
    if width == len(features) or width == layout["width"] - 1:
        return list(range(width)) if width == len(features) else [j - (j > label) for j in features], None
    raise ValueError(
        f"{cells.path} has {width} columns; the model reads {len(features)}, or the {layout['width']} of its "
        "training table"
    )


def _named(cells: Cells, name: str) -> int | None:
    names = cells.names or []
    found = [j for j, n in enumerate(names) if n == name] or [
        j for j, n in enumerate(names) if n.casefold() == name.strip().casefold()
    ]
    if len(found) > 1:
        raise ValueError(f"{cells.path} has {len(found)} columns named {name!r}; give each its own name")
    return next(iter(found), None)


def _label_column(cells: Cells, label: str | int) -> int:
    width, word = cells.rows.shape[1], str(label).strip().lower()
    if isinstance(label, str) and (j := _named(cells, label)) is not None:
        return j
    number = {"first": "0", "last": "-1"}.get(word, word)
    if re.fullmatch(r"-?\d+", number) and -width <= int(number) < width:
        return int(number) % width
    names = f"its header names {', '.join(cells.names)}" if cells.names else "it has no header"
    raise ValueError(f"{cells.path} has no column {label!r}: {names}, and the numbers run from 0 to {width - 1}")


def _find_label(cells: Cells, index: list[int]) -> int:
    """The only column with a label's name; or the only one of text; or the only end column of few whole numbers."""
    columns = [j for j in cells.rows if j not in index]
    named = [j for j in columns if cells.names and cells.names[j].casefold() in LABEL_NAMES and _is_classes(cells, j)]
    of_text = [j for j in columns if cells.rows[j].iloc[:100].str.fullmatch(f"{NUMBER}|").mean() < 0.5]
    ends = [j for j in dict.fromkeys(columns[:1] + columns[-1:]) if _is_classes(cells, j)]
    candidates = named or of_text or ends
    if len(candidates) != 1:
        which = f"it may be {' or '.join(map(cells.column, candidates))}" if candidates else "none looks like classes"
        raise ValueError(f"{cells.path}: cannot tell which column is the label; {which}. {_NAME_IT}")
    return candidates[0]


def _is_classes(cells: Cells, j: int) -> bool:
    values = cells.rows[j]
    fractions = values.str.fullmatch(NUMBER) & values.str.contains(r"[.,]0*[1-9]")
    return values.nunique() <= (10 if fractions.any() else max(2, len(values) / 2))


def _is_index(cells: Cells) -> bool:
    """An index gives away the label of a sorted table, and says nothing about new rows."""
    first = cells.rows[0]
    if cells.rows.shape[1] < 3 or not first.is_unique:
        return False
    if cells.names and cells.names[0].casefold() in _INDEX_NAMES:
        return True
    return len(first) > 4 and first.str.fullmatch(r"\d{1,18}").all() and np.ptp(first.astype("int64")) == len(first) - 1


def _labels(cells: Cells, j: int) -> tuple[np.ndarray, tuple[str, ...]]:
    values = cells.rows[j]
    cells.refuse(values.isin(["", "?"]), j, "the label is missing. Fill it in, or remove the row.")
    if len(values) > 20 and not _is_classes(cells, j):
        raise ValueError(
            f"{cells.path}: {cells.column(j)} has {values.nunique()} different values in {len(values)} rows, so it "
            f"holds measurements and not classes. {_NAME_IT}"
        )
    counts, spellings = Counter(values), dict[str, str]()
    for name, count in counts.items():
        if (other := spellings.setdefault(re.sub(r"(?<=\d)[.,]0+$", "", name.casefold()), name)) != name:
            warnings.warn(f"{cells.path}: the labels {other!r} and {name!r} count as two classes", stacklevel=2)
        elif count == 1 and len(values) > 20:
            warnings.warn(f"{cells.path}: only row {values.eq(name).idxmax()} has the label {name!r}", stacklevel=2)
    return class_indices(values.tolist())
