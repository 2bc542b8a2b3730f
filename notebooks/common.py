"""Timing and bar charts for the notebooks."""

import os
import platform
import statistics

import matplotlib.pyplot as plt
import numpy as np

BLUE = "#22629c"
# By the first word of a row's or a column's name.
COLOURS = {"published": "#8c959f", "redshift": "#e08a3c"}


def machine():
    return f"Run on {os.cpu_count()} cores, {platform.system()} {platform.machine()}"


def median_ms(con, query, runs=7):
    """Time a query after one run to warm up."""
    stats = [con.sql(query).stats for _ in range(runs + 1)]
    if any(each.cached for each in stats):
        raise ValueError("turn the result cache off before timing a query")
    return 1000 * statistics.median(each.elapsed_seconds for each in stats[1:])


def panels(count=2, height=2.6):
    """Return charts side by side, which share the labels on the left."""
    return plt.subplots(1, count, figsize=(9, height), sharey=True, layout="constrained")[1]


def colour(name):
    return COLOURS.get(name.split()[0])


def bars(ax, frame, title, label="{:,.0f}", log=False):
    """Draw a group of bars for each row of a frame."""
    thickness = 0.8 / len(frame.columns)
    for number, (name, values) in enumerate(frame.items()):
        colours = [colour(row) or colour(name) or BLUE for row in frame.index]
        places = np.arange(len(frame)) - 0.4 + thickness * (number + 0.5)
        drawn = ax.barh(places, values, 0.9 * thickness, color=colours, label=name, log=log)
        ax.bar_label(drawn, fmt=label, padding=3, fontsize=9)

    # Every bar has its value beside it, so the axis needs only room for those.
    longest = frame.max(axis=None)
    ax.set_xlim((0.5, 30 * longest) if log else (0, 1.35 * longest))
    ax.set_ylim(len(frame) - 0.5, -0.5)
    ax.set_yticks(range(len(frame)), frame.index)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_visible(False)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.set_title(title + (" (log scale)" if log else ""), loc="left", fontsize=10, fontweight="bold")
    if len(frame.columns) > 1:
        ax.legend(loc="upper left", bbox_to_anchor=(0, 0), ncols=3, frameon=False, fontsize=9)
