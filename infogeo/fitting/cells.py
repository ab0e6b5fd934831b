"""One column of a DataFrame, as numbers or as categories."""

import numbers
import re
import unicodedata
from typing import Any, NamedTuple

import jax
import numpy as np

from infogeo.numerics.precision import require_resolved

_LOOKS_NUMERIC = re.compile(r"[\W_]*\d[\d\W]*([eE][-+]?\d+)?[\W_]*")  # also "1,5", "$1 200", "(3)" and "12%"
_FEW_CATEGORIES = 20
_MOST_VALUES = 4096  # of one column, that are gathered from a source of chunks


def as_frame(value: Any) -> Any:
    """A DataFrame or Series of any library as Narwhals' own, or None for anything else."""
    if value is None or isinstance(value, np.ndarray | jax.Array | list | tuple | numbers.Number):
        return None
    import narwhals as nw

    frame = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def plain(value: Any) -> Any:
    """A name or a category as a string or a Python number, which JSON keeps as it is."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)


def _category(value: Any) -> Any:
    """Text without its padding, and None for a blank."""
    value = None if type(value).__name__ == "NAType" else plain(value)  # pandas' NA, without importing pandas
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip() or None
    if isinstance(value, float):
        return None if np.isnan(value) else int(value) if value.is_integer() else value
    return value


def _in_order(values: Any) -> list[Any]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))


class Cells(NamedTuple):
    """Numbers; or, where `values` is not None, the position of each cell in it. NaN marks a missing cell."""

    name: Any
    array: np.ndarray
    values: tuple[Any, ...] | None = None
    declared: bool = False
    """Whether the dtype is categorical, so that the user chose the values and their order."""

    @classmethod
    def of_objects(cls, name: Any, cells: list[Any], levels: list[Any] | None = None) -> "Cells":
        try:
            cleaned = {cell: _category(cell) for cell in dict.fromkeys(cells)}
        except TypeError:
            raise TypeError(
                f"Column {name!r} holds lists or such. Each cell of the argument must be a string or a number."
            ) from None
        found = set(cleaned.values()) - {None}
        if levels is None and not any(isinstance(value, str) for value in found):
            return cls(name, np.array([cleaned[cell] for cell in cells], np.float64))
        values = tuple(dict.fromkeys([*map(_category, levels or ()), *_in_order(found)]))
        values = tuple(value for value in values if value is not None)
        place = {value: code for code, value in enumerate(values)}
        codes = {cell: place.get(value, np.nan) for cell, value in cleaned.items()}
        return cls(name, np.array([codes[cell] for cell in cells], np.float64), values, levels is not None)

    @classmethod
    def of_series(cls, series: Any) -> "Cells":
        import narwhals as nw

        name, dtype = plain(series.name), series.dtype
        if dtype.is_integer() and series.null_count() < len(series):
            require_resolved(int(series.min()), int(series.max()), f"Column {name!r}")
        if dtype.is_numeric() or dtype == nw.Boolean:
            floats = series if dtype in (nw.Float32, nw.Float64) else series.cast(nw.Float64)
            return cls(name, np.asarray(floats.to_numpy(), np.float32 if dtype == nw.Float32 else np.float64))
        if dtype.is_temporal():
            raise TypeError(f"Column {name!r} holds dates or times. Convert it to numbers, or drop it.")
        gaps = series.is_null().to_list()
        cells = [None if gap else cell for cell, gap in zip(series.to_list(), gaps, strict=True)]
        if dtype == nw.Enum:
            return cls.of_objects(name, cells, list(dtype.categories))
        if dtype == nw.Categorical and series.implementation.is_pandas_like():
            return cls.of_objects(name, cells, list(series.to_native().cat.categories))
        # Polars shares one list of categories among all such columns, so its order means nothing.
        return cls.of_objects(name, cells, [] if dtype == nw.Categorical else None)

    def only(self, kept: np.ndarray) -> "Cells":
        """The column with the other rows blanked out."""
        return self if kept.all() else self._replace(array=np.where(kept, self.array, np.nan))

    def _coded(self) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Each cell's position among the values, −1 where it is missing, and the values."""
        present = ~np.isnan(self.array)
        if self.values is not None:
            return np.where(present, self.array, -1).astype(int), self.values
        values = np.unique(self.array[present])
        return np.where(present, np.searchsorted(values, self.array), -1), tuple(map(_category, values))

    def _translated(self, translate: Any, complaint: str) -> np.ndarray:
        """`translate` of each cell's value. It gives None for a value that it cannot take."""
        codes, values = self._coded()
        meanings = [*map(translate, values), np.nan]
        for row in np.flatnonzero(np.array([meaning is None for meaning in meanings])[codes]):
            raise ValueError(f"Column {self.name!r} holds {values[codes[row]]!r} in row {row}, {complaint}")
        return np.array(meanings, np.float64)[codes]

    def seen(self) -> tuple[Any, ...]:
        """The distinct values in some row."""
        codes, values = self._coded()
        return tuple(values[code] for code in np.unique(codes[codes >= 0]))

    def extended(self, other: "Cells") -> "Cells":
        """The column with a few cells more for each value that only `other` holds."""
        known = set(self.seen())
        if len(known) > _MOST_VALUES:
            return self
        codes, values = other._coded()
        # Repeats tell a category from an identifier.
        counts = np.bincount(codes[codes >= 0], minlength=len(values)).clip(max=4)
        added = [
            value for value, count in zip(values, counts, strict=True) if value not in known for _ in range(count)
        ]
        if not added:
            return self
        own_codes, own_values = self._coded()
        levels = [value for cells in (self, other) if cells.declared for value in cells.values or ()]
        cells = [own_values[code] for code in own_codes[own_codes >= 0]]
        return Cells.of_objects(self.name, cells + added, levels or None)

    def numbers(self) -> np.ndarray:
        if self.values is None:
            return self.array
        remedy = "Convert the column to numbers, or give it a Categorical family."
        return self._translated(_number, f"where a number is needed. {remedy}")

    def codes(self, categories: tuple[Any, ...]) -> np.ndarray:
        place = {value: code for code, value in enumerate(categories)}
        return self._translated(place.get, f"which is not among the fit's categories {listed(categories)}.")

    def categories(self) -> tuple[Any, ...]:
        """The values seen, unless some look like spellings of one value."""
        seen, spelled = self.seen(), {}
        for value in () if self.declared else seen:
            first = spelled.setdefault(_gist(value), value)
            if first != value:
                raise ValueError(
                    f"Column {self.name!r} holds both {first!r} and {value!r}. Spell them alike or, if they "
                    "differ, give the column a categorical dtype."
                )
        return seen

    def inferred_categories(self) -> tuple[Any, ...]:
        """`categories`, for text that nobody said is categorical. Refuses text that looks like anything else."""
        seen, present = self.categories(), self.array[~np.isnan(self.array)]
        if self.declared or self.values is None:
            return seen
        remedy = "If these are categories, give the column a categorical dtype."
        texts = [str(value) for value in seen]
        is_code = all(map(str.isdigit, texts)) and any(text[0] == "0" and len(text) > 1 for text in texts)
        numeric = np.array([_looks_numeric(value) for value in self.values], bool)
        if not is_code and 2 * numeric[present.astype(int)].sum() > len(present):
            example = next((value for value in seen if _number(value) is None), seen[0])
            raise ValueError(
                f"Column {self.name!r} holds numbers as text, among them {example!r}. "
                f"Convert it to numbers. {remedy}"
            )
        if len(seen) > max(_FEW_CATEGORIES, len(present) / 2):
            raise ValueError(
                f"Column {self.name!r} has {len(seen)} different texts in {len(present)} rows, "
                f"such as {seen[0]!r}, so it looks like an identifier or a date. Drop it. {remedy}"
            )
        return seen


def _gist(value: Any) -> str:
    """What is left of a text without its case, spacing, width of letters, control characters and full stop."""
    words = unicodedata.normalize("NFKC", str(value)).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words))).rstrip(".")


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except ValueError:
        return None


def _looks_numeric(value: Any) -> bool:
    return isinstance(value, numbers.Number) or _LOOKS_NUMERIC.fullmatch(value) is not None


def listed(values: Any, most: int = 12) -> str:
    values = list(values)
    return f"{values[:most]}" + (f" and {len(values) - most} more" if len(values) > most else "")


def series_of(frame: Any) -> list[Any]:
    return list(frame.iter_columns()) if hasattr(frame, "iter_columns") else [frame]


def with_cells(series: Any, gaps: np.ndarray, values: np.ndarray, categories: tuple[Any, ...] | None) -> Any:
    """A Series with `values` in its `gaps`: as numbers, or as the categories that they are codes of."""
    import narwhals as nw

    if categories is None:
        blank = series.is_null().cast(nw.Float32 if values.dtype == np.float32 else nw.Float64)
        return blank.scatter(list(range(len(values))), values.tolist())
    fills = [categories[round(code)] for code in values[gaps]]
    if series.dtype == nw.Boolean:
        fills = list(map(bool, fills))
    elif hasattr(levels := getattr(series.to_native(), "cat", None), "add_categories"):
        added = [fill for fill in dict.fromkeys(fills) if fill not in levels.categories]  # type: ignore
        series = nw.from_native(levels.add_categories(added), series_only=True)  # type: ignore
    elif isinstance(fills[0], str) and (gaps.all() or series.dtype == nw.Categorical):
        series = series.cast(nw.String)  # a column with no value has no dtype to go by
    return series.scatter(np.flatnonzero(gaps).tolist(), fills)


def array_cells(data: Any, names: list[Any] | None = None) -> list[Cells]:
    """The columns of an array, which may hold text. They are named by position unless `names` are given."""
    array = np.asarray(data, object if isinstance(data, list | tuple) else None)
    array = np.where(data.mask, np.nan, array) if isinstance(data, np.ma.MaskedArray) else array
    if array.ndim not in (1, 2):
        raise ValueError(f"The data must have shape (rows, columns), but have shape {array.shape}.")
    columns = [array] if array.ndim == 1 else list(array.T)
    if names is not None and len(names) != len(columns):
        raise ValueError(f"The data have {len(columns)} columns, but the fit has {len(names)}: {listed(names)}.")
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return [
        Cells(name, np.asarray(column, dtype))
        if array.dtype.kind in "biuf"
        else Cells.of_objects(name, column.tolist())
        for name, column in zip(names or range(len(columns)), columns, strict=True)
    ]
