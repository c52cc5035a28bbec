"""Filling the side inputs of a model's steps from the data's columns, as `data.batch=donor` asks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torchreduce.core.side_inputs import USUAL_COLUMNS, SideInput
from torchreduce.io.options import BY_FILE, Options, as_names, check_known
from torchreduce.io.table import Table


class SideColumns:
    def __init__(self, settings: dict[str, Any], declared: Mapping[str, SideInput]) -> None:
        self.declared = {name: side for name, side in {**USUAL_COLUMNS, **declared}.items() if side.is_by_row}
        self.columns = {
            name: as_names(settings[name]) for name in self.declared if settings.get(name) is not None
        }
        self.other_settings = {key: value for key, value in settings.items() if key not in self.declared}
        self.is_by_file = self.columns.get("batch") == [BY_FILE]
        self.hidden: list[str] = []  # those that the report was not asked to show

    def keep_out_of_features(self, options: Options) -> None:
        options.batch = BY_FILE if self.is_by_file else None
        for name, columns in self.columns.items():
            if name == "batch" and self.is_by_file:
                continue
            if dropped := set(columns) & set(options.drop):
                raise ValueError(f"data.drop leaves out {min(dropped)!r}, so data.{name} cannot use it.")
            if not options.side_files and name not in USUAL_COLUMNS:
                self.hidden += [column for column in columns if not options.are_kept_aside([column])[0]]
            options.shown += columns
            if self.declared[name].kind == "classes":
                options.categorical += columns

    def as_settings(self) -> dict[str, Any]:
        """Those under `data` that fill the same inputs for other rows."""
        return self.columns | ({"batch": BY_FILE} if self.is_by_file else {})

    def moved_aside(self, table: Table) -> Table:
        """With `side` filled."""
        if table.batch_column and (self.is_by_file or "batch" not in self.columns):
            self.is_by_file, self.columns["batch"] = True, [table.batch_column]
        if not self.columns:
            return table
        known = table.extras.reset_index(drop=True)
        known = known if table.labels is None else known.assign(**{table.label_name: table.labels})
        side = {}
        for name, columns in self.columns.items():
            check_known(columns, list(known.columns))
            side[name] = known[columns]
            if self.declared[name].kind == "numbers":  # a few whole numbers are read as codes
                side[name] = side[name].astype(float)
        return dataclasses.replace(table, side=side, extras=table.extras.drop(columns=self.hidden))
