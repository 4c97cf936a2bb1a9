"""Pictures. Each function draws on the axes that it is given, and returns them."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from semipar.arrays import Array
from semipar.errors import SemiparError
from semipar.report.table import Math

#: More points than this are thinned: they would only blot the picture.
_MOST_POINTS = 3000
#: A map has so many points each way, and reaches so many standard deviations from the data.
_MAP_POINTS, _MAP_REACH = 150, 0.3
#: Above the axes, a legend never covers the data.
_ABOVE = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 2,
    "frameon": False,
    "columnspacing": 1,
    "handlelength": 1.2,
    "borderaxespad": 0,
}
#: A dollar sign in a column's name is not mathematics.
_TEXT: dict[str, Any] = {"parse_math": False}


def panels(count: int, axes: Any = None) -> list[Any]:
    """So many axes: those given, or those of a new figure."""
    if axes is not None:
        axes = list(np.ravel(axes))
        if len(axes) < count or not all(hasattr(ax, "plot") for ax in axes):
            raise SemiparError(
                f"ax must be {count} matplotlib Axes, one for each panel, as from "
                f"matplotlib.pyplot.subplots(ncols={count}). Or leave it out."
            )
        return axes[:count]
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, 3)
    rows = ceil(count / columns)
    size = (6.0, 4.0) if count == 1 else (4.0 * columns, 3.2 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def _label(ax: Any, x: str, y: str) -> Any:
    ax.set_xlabel(x, **_TEXT)
    ax.set_ylabel(y, **_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: Any, handles: Sequence[Any] | None = None, labels: Sequence[str] = ()) -> None:
    given = () if handles is None else (handles, labels)
    for text in ax.legend(*given, fontsize="small", **_ABOVE).get_texts():
        text.set_parse_math(isinstance(text.get_text(), Math))


def _few(values: Array) -> Array:
    return values[:: ceil(len(values) / _MOST_POINTS)]


class Style(NamedTuple):
    """How a curve is drawn, and the data that set its scale."""

    color: Any
    label: str | None
    data: Array
    rug: bool


def curve(
    ax: Any,
    names: tuple[str, str],
    points: Array,
    estimate: Array,
    bands: Mapping[str, tuple[Array, ...]],
    style: Style,
    scatter: tuple[Array, Array] | None,
) -> Any:
    """A curve with its bands, widest first; if it has a label, with the last alone."""
    earlier = ax.get_ylabel()
    color = ax.plot(points, estimate, color=style.color, label=style.label)[0].get_color()
    data, grey = style.data, color if style.label else "0.4"
    if scatter is not None:
        size, shade = (18, 0.9) if len(scatter[0]) < len(data) else (6, 0.35)
        ax.scatter(*map(_few, scatter), s=size, color=grey, alpha=shade, linewidths=0)
    # Bands flare where the data run out. Only their middle sets the scale, or it would be flat.
    middle = (points >= np.quantile(data, 0.03)) & (points <= np.quantile(data, 0.97))
    for label, band in list(bands.items())[-1 if style.label else 0 :]:
        limits, middle = ax.dataLim.frozen(), middle & np.isfinite(band[0])
        shade = 0.3 if "pointwise" in label and not style.label else 0.15
        label = "_" if style.label else label
        ax.fill_between(points, *band, color=color, alpha=shade, linewidth=0, label=label)
        ax.dataLim.set(limits)
        ax.update_datalim(
            np.column_stack([np.tile(points[middle], 2), np.ravel(np.array(band)[:, middle])])
        )
    ax.margins(y=0.15)
    if style.rug:
        ticks = _few(data)
        ax.plot(ticks, 0 * ticks, "|", color=grey, alpha=0.4, transform=ax.get_xaxis_transform())
    if bands or style.label:
        _legend(ax)
    # Curves that share the axes have only the start of their names in common.
    shared = earlier.rpartition(":")[0] or earlier
    return _label(
        ax, names[0], shared if earlier and names[1].startswith(f"{shared}:") else names[1]
    )


def surface(ax: Any, names: Sequence[str], index: Array, function: Callable[[Array], Array]) -> Any:
    """A function of two variables, blank where there are no data."""
    from scipy.spatial import KDTree

    index, spread = np.unique(index, axis=0), index.std(axis=0)
    axes = np.linspace(index.min(axis=0), index.max(axis=0), _MAP_POINTS).T
    grid, tree = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2), KDTree(index / spread)
    # On a lattice, the reach must span the steps between its points.
    reach = max(_MAP_REACH, np.median(tree.query(tree.data, 4)[0][:, -1]))
    values = np.ma.masked_where(tree.query(grid / spread)[0] > reach, function(grid))
    filled, index = ax.contourf(*axes, values.reshape(_MAP_POINTS, -1), levels=14), _few(index)
    ax.scatter(*index.T, s=2, color="black", alpha=0.3, linewidths=0)
    ax.figure.colorbar(filled, ax=ax).set_label(names[2], **_TEXT)
    return _label(ax, names[0], names[1])


def reference_line(ax: Any, points: Array, values: Array, label: str) -> Any:
    """A dashed curve to compare with."""
    ax.plot(points, values, "--", color="C1", label=label)
    _legend(ax)
    return ax


def coefficients(ax: Any, models: Mapping[str, pd.DataFrame], level: float) -> Any:
    """Estimates with intervals, a row for each term and a colour for each model."""
    terms = list(dict.fromkeys(term for table in models.values() for term in table.index))
    handles = []
    for at, table in enumerate(models.values()):
        offset = 0.6 * ((at + 0.5) / len(models) - 0.5)
        heights = np.array([terms.index(term) for term in table.index]) + offset
        ax.hlines(heights, table["lower"], table["upper"], color=f"C{at}")
        handles += ax.plot(table["estimate"], heights, "o", color=f"C{at}", markersize=4)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(terms)), terms)
    for text, term in zip(ax.get_yticklabels(), terms, strict=True):
        text.set_parse_math(isinstance(term, Math))
    ax.set_ylim(max(len(terms), 1) - 0.5, -0.5)
    if len(models) > 1:
        _legend(ax, handles, list(models))
    return _label(ax, f"estimate and {100 * level:g}% interval", "")


def path(axes: Sequence[Any], coef: pd.DataFrame, error: pd.DataFrame, chosen: float) -> None:
    """The Lasso's path, and the cross-validation curve."""
    used = coef.loc[:, (coef != 0).any()]
    named = used.loc[chosen].abs().nlargest(5).index
    axes[0].plot(used.index, used.drop(columns=named).to_numpy(), color="0.75", linewidth=0.7)
    _legend(axes[0], axes[0].plot(used.index, used[named].to_numpy()), list(named))
    axes[1].errorbar(error.index, error["error"], error["se"], fmt="o", markersize=3, ecolor="0.75")
    for ax, name in zip(axes, ("standardised coefficient", "held-out squared error"), strict=True):
        ax.set_xscale("log", subs=(2, 5))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("{x:g}" if np.ptp(np.log10(coef.index)) < 2 else "")
        ax.axvline(chosen, color="0.3", linestyle=":")
        _label(ax, "penalty level", name)


def overlap(ax: Any, groups: Mapping[str, Array], name: str) -> Any:
    """An index, or a propensity, on each side of a choice."""
    bins = np.histogram_bin_edges(np.concatenate([*groups.values()]), 30)
    for label, values in groups.items():
        ax.hist(values, bins, density=True, alpha=0.5, label=label)
    _legend(ax)
    return _label(ax, name, "density")


def residuals(axes: Sequence[Any], fitted: Array, resid: Array) -> None:
    """Residuals against fitted values, their spread, and their normal quantiles."""
    standard = resid / resid.std()
    normal = special.ndtri((np.arange(len(resid)) + 0.5) / len(resid))
    pictures = (
        (fitted, resid, "fitted value", "residual"),
        (fitted, np.sqrt(np.abs(standard)), "fitted value", "root of |standardised residual|"),
        (normal, np.sort(standard), "normal quantile", "standardised residual"),
    )
    for ax, (x, y, *names) in zip(axes, pictures, strict=True):
        ax.scatter(_few(x), _few(y), s=6, alpha=0.5, linewidths=0)
        _label(ax, *names)
    axes[0].axhline(0, color="0.3", linewidth=0.8)
    axes[2].axline((0, 0), slope=1, color="0.3", linewidth=0.8)
