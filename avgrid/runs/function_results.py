"""What a user's metric or normaliser gave, kept in the run folder.

So the report can be made again where the function is not, and opening a folder never runs code.
"""

import hashlib
import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files
from avgrid.errors import InputError
from avgrid.study.functions import OwnFunction

FOLDER = "functions"
_SCHEMA = pa.schema([("texts", pa.binary(16)), ("result", pa.string())])  # a hash, and JSON


class FunctionResults:
    def __init__(self, run: str, function: OwnFunction) -> None:
        self._run, self._function = run, function
        self._path = files.join(run, FOLDER, f"{files.digest(function.model_dump())[:16]}.parquet")
        # A function at hand is called anew, since it may read more than its own code.
        self._results: dict[bytes, str] = {} if function.is_loaded else self._read()

    def _read(self) -> dict[bytes, str]:
        try:
            table = pq.ParquetFile(pa.BufferReader(files.read(self._path)), page_checksum_verification=True)
            return dict(zip(*table.read(_SCHEMA.names).to_pydict().values(), strict=True))
        except (files.Missing, pa.ArrowException, OSError):
            return {}

    def __call__(self, *texts: str) -> Any:
        key = hashlib.blake2b(json.dumps(texts).encode(), digest_size=16).digest()
        if key not in self._results:
            if not self._function.is_loaded:
                raise InputError(
                    f"{self._run} has answers that {self._function.function} has not scored, and only a run "
                    "calls your code. Run the study again; stored answers are not asked for again."
                )
            self._results[key] = json.dumps(self._function.call(*texts))
        return json.loads(self._results[key])

    def save(self) -> None:
        if self._function.is_loaded:
            table = pa.table([list(self._results), list(self._results.values())], schema=_SCHEMA)
            with files.create(self._path) as file:
                pq.write_table(table, file, compression="zstd", write_page_checksum=True)
