"""Tables of numbers with a label column. Training decides how one is read, and later tables are matched to that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from minicaps.data.cells import LABEL_NAMES, Cells, read_cells
from minicaps.data.columns import read_numbers
from minicaps.data.dataset import Dataset, split
from minicaps.data.doubts import check_features
from minicaps.data.numerals import is_missing, is_number
from minicaps.data.reading import Reading, listed, loosely, warn
from minicaps.data.roles import find_label, is_index, read_labels


def load_table(path: Any, reading: Reading) -> Dataset:
    """30% of the rows become the test part."""
    cells = read_cells(path, reading)
    is_training = "features" not in reading.earlier
    features, j = _decided(cells, reading) if is_training else _matched(cells, reading)
    if j is None or not any(cells.columns[j]):
        names = reading.earlier.get("names")
        called = f" {names[reading.earlier['label']]!r}" if names else ""
        raise ValueError(f"{path} has no label column{called}, or an empty one. Name another with --label.")
    if not features:
        raise ValueError(f"{path} has no column but the label. Separate cells by commas, semicolons, tabs or spaces.")
    labels, classes = read_labels(cells, j, is_training)
    x, marks = read_numbers(cells, features, reading)
    if is_training:
        check_features(cells, features, x, labels, [cells.find(column) for column in reading.keep])
    reading.account |= {
        "data": f"a table of {len(x):,} rows, with {cells.form}", "label": cells.title(j),
        "features": [cells.name(k) or f"column {k}" for k in features],
    }
    layout = {
        "width": len(cells.columns), "features": features, "label": j, "names": cells.names, "classes": list(classes),
        "empty": [k for k, column in enumerate(cells.columns) if not any(column)], "encoding": reading.encoding,
    }
    data = split(x.astype(np.float32), labels, classes, 0.3, reading.seed)
    rows = split(np.array(cells.rows), labels, classes, 0.3, reading.seed).all_samples()
    reading.account["rows"] = rows.tolist()
    return data._replace(layout=layout | marks)


def read_rows(path: Any, layout: Mapping[str, Any], reading: Reading | None = None) -> tuple[list[int], np.ndarray]:
    """The row numbers and the features of a table like the one that had `layout`, with its label column or without."""
    reading = replace(reading or Reading(), earlier=layout)
    cells = read_cells(path, reading)
    features = _matched(cells, reading)[0] if "features" in layout else _usable(cells, reading)
    return cells.rows, read_numbers(cells, features, reading)[0].astype(np.float32)


def _usable(cells: Cells, reading: Reading) -> list[int]:
    ignored = {cells.find(column) for column in reading.ignore}
    return [j for j, column in enumerate(cells.columns) if j not in ignored and any(column)]


def _decided(cells: Cells, reading: Reading) -> tuple[list[int], int]:
    """The features and the label of a training table."""
    ignored, kept = ({cells.find(column) for column in chosen} for chosen in (reading.ignore, reading.keep))
    told = None if reading.label is None else cells.find(reading.label)
    if both := ignored & {told, *kept}:
        raise ValueError(f"{cells.path}: --ignore names {cells.title(both.pop())}, and so does --label or --keep")
    columns = _usable(cells, reading)
    indices = [j for j in columns if len(columns) > 2 and j != told and j not in kept and is_index(cells, j)]
    columns = [j for j in columns if j not in indices]
    blank = [j for j, column in enumerate(cells.columns) if not any(column) and j not in ignored]
    if told is None and (unfilled := [j for j in blank if loosely(cells.name(j)) in LABEL_NAMES]):
        raise ValueError(f"{cells.path}: {cells.title(unfilled[0])} is empty. Fill it in, or use --label.")
    label = find_label(cells, columns) if told is None else told
    for j in range(len(cells.columns)):
        if j in ignored:
            reading.account["left out"].append(f"{cells.title(j)} (--ignore)")
        elif j in indices:
            advice = f"If it is a measurement, add --keep {cells.typed(j)}." * is_number(cells.columns[j][0])
            reading.leave_out(cells.path, cells.title(j), "an index or ID", advice)
        elif j not in columns and j != label:
            reading.leave_out(cells.path, cells.title(j), "empty", cells.note_on_gaps)
    return [j for j in columns if j != label], label


def _matched(cells: Cells, reading: Reading) -> tuple[list[int], int | None]:
    """The features and the label of a later table: by name if both tables have a header, and otherwise by place."""
    layout, columns = reading.earlier, _usable(cells, reading)
    features, label, names = layout["features"], layout["label"], layout["names"]
    told = None if reading.label is None else cells.find(reading.label)
    if reading.keep:
        warn("--keep has no effect: the model's features were chosen when it was trained")
    if not (cells.names and names):
        features, label = _by_place(cells, columns, told, layout)
        if cells.names or names:
            lacking = "the training table" if cells.names else "it"
            warn(f"{cells.path}: its columns are matched by their order alone, since {lacking} has no header")
        return features, label
    if cells.names[:len(names)] != names:
        found = [cells.named(names[j]) if names[j] else None for j in features]
        if missing := [repr(names[j]) for j, k in zip(features, found, strict=True) if k is None]:
            raise ValueError(
                f"{cells.path} has no column {listed(missing)}, which the model was trained on. Its header names "
                f"{listed(cells.names, 30)}."
            )
        features, label = [k for k in found if k is not None], cells.named(names[label])
    for j in features:
        if features.count(j) > 1 or j == told or (j not in columns and any(cells.columns[j])):
            raise ValueError(f"{cells.path}: the model needs {cells.title(j)} as one feature, and as nothing else")
        if names.count(cells.name(j)) == 1:
            cells.named(cells.name(j))  # refuses a second column of that name
    return features, label if told is None else told


def _by_place(
    cells: Cells, columns: list[int], told: int | None, layout: Mapping[str, Any]
) -> tuple[list[int], int | None]:
    """The table must have the training table's columns or only its features, with the label or without."""
    features, label = layout["features"], layout["label"]
    if cells.names:  # the header tells an index and a label wherever they stand
        rest = [j for j in columns if j == told or not is_index(cells, j)]
        named = [j for j in rest if (loosely(cells.name(j)) in LABEL_NAMES if told is None else j == told)]
        if len(named) <= 1 and len(rest) == len(features) + len(named):
            return [j for j in rest if j not in named], next(iter(named), None)
    whole = [j for j in range(layout["width"]) if j not in layout.get("empty", ())]
    unlabelled = [j for j in whole if j != label]
    forms = [features, unlabelled] if told is not None else [whole, sorted([*features, label]), features, unlabelled]
    columns = [j for j in columns if j != told]
    for form in forms:
        place = dict(zip(form, columns, strict=False))
        if len(form) == len(columns) and (label not in place or _holds_labels(cells.columns[place[label]], layout)):
            return [place[j] for j in features], place.get(label, told)
    raise ValueError(
        f"{cells.path} has {len(columns)} columns, which cannot be matched by their order: the model reads "
        f"{len(features)}, or the {len(whole)} of its training table with the label in column {label}. Give both "
        "tables a header, or leave columns out with --ignore."
    )


def _holds_labels(column: list[str], layout: Mapping[str, Any]) -> bool:
    """Classes, words, or one stand-in such as 0 for them all; and so no measurements."""
    distinct = {loosely(cell) for cell in column if not is_missing(cell)}
    unknown = distinct - {loosely(name) for name in layout.get("classes", distinct)}
    is_stand_in = len(distinct) == 1 and (len(column) > 1 or distinct <= {"0", "-1"})
    return is_stand_in or len(unknown) <= len(distinct) / 3 or not any(map(is_number, unknown))
