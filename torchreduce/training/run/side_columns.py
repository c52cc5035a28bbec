"""Filling a method's side inputs from the data's columns, as `+data.batch=donor` asks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torchreduce.core.side_inputs import SideInput
from torchreduce.io.options import Options, as_names, check_known
from torchreduce.io.table import Table


class SideColumns:
    def __init__(self, settings: dict[str, Any], declared: Mapping[str, SideInput]) -> None:
        self.declared = {name: side for name, side in declared.items() if side.is_by_row}
        self.columns = {
            name: as_names(settings[name]) for name in self.declared if settings.get(name) is not None
        }
        self.other_settings = {key: value for key, value in settings.items() if key not in self.declared}
        self.hidden: list[str] = []  # those that the report was not asked to show

    def keep_out_of_features(self, options: Options) -> None:
        for name, columns in self.columns.items():
            if dropped := set(columns) & set(options.drop):
                raise ValueError(f"data.drop leaves out {min(dropped)!r}, so data.{name} cannot use it.")
            if not options.side_files:
                self.hidden += [column for column in columns if not options.are_kept_aside([column])[0]]
            options.shown += columns
            if self.declared[name].kind == "classes":
                options.categorical += columns

    def moved_aside(self, table: Table) -> Table:
        """With `side` filled."""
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
