"""Media that lie within tables, copied to the run folder for as long as a run lasts.

Workers take items in a random order, and parquet gives up no cell without its whole row group. So the
driver goes through each table once, and a worker reads just the bytes that it needs, from a folder it sees.
"""

import hashlib
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from avgrid import files, signals
from avgrid.errors import InputError
from avgrid.runs import manifest
from avgrid.runs.manifest import BlockPlace
from avgrid.study.materials import Materials
from avgrid.tables.embedded import Embedded

_PACK = re.compile(r"[0-9a-f]{32}\.media")  # named by its content, which shows that it is avgrid's
_PACK_BYTES = 32 << 20


class Unpacker:
    def __init__(self, run: str, materials: Materials) -> None:
        self._folder, self._given = files.join(run, "staged"), materials
        self._any = any(_embedded(materials, materials.faces, materials.items))
        self._places: dict[str, tuple[str, int, int]] = {}  # by hash: the pack, offset and size
        self._packs: list[str] = []
        self.materials = materials  # for workers, once `unpack` has been called
        for name in filter(
            _PACK.fullmatch, files.listing(self._folder) if files.is_folder(self._folder) else ()
        ):
            path = files.join(self._folder, name)  # of a run that was killed
            if files.is_plain_file(path) and files.sha256(path)[:32] == name[:32]:
                files.remove(path)

    def unpack(self, blocks: Iterable[BlockPlace]) -> None:
        """Add what these blocks need."""
        if not self._any:
            return
        given, faces, items = self._given, set[str | None](), set[str | None]()
        for block in map(manifest.read_block, blocks):
            faces.update(block["face_id"].unique().to_pylist())
            items.update(*(block[column].unique().to_pylist() for column in ("clip_id", "sample_id")))
        needed = _embedded(given, filter(None, faces), filter(None, items))
        self._pack(sorted(needed, key=lambda source: (str(source.table), source.index)))
        self.materials = replace(
            given,
            faces={name: replace(face, image=self._moved(face.image)) for name, face in given.faces.items()},
            items={
                name: replace(item, media={column: self._moved(file) for column, file in item.media.items()})
                for name, item in given.items.items()
            },
        )

    def close(self) -> None:
        for path in self._packs:
            with suppress(OSError, InputError):  # the next run removes it
                files.remove(path)

    def _pack(self, sources: list[Embedded]) -> None:
        waiting, size = dict[str, bytes](), 0
        for source in sources:
            if signals.reason():
                return
            if source.sha256 not in self._places and source.sha256 not in waiting:
                waiting[source.sha256] = data = source.read()
                if (size := size + len(data)) >= _PACK_BYTES:
                    self._write(waiting)
                    waiting, size = {}, 0
        if waiting:
            self._write(waiting)
        for cursor in {source.cursor for source in sources}:
            cursor.close()

    def _write(self, media: dict[str, bytes]) -> None:
        # The random end keeps a driver that has lost the folder from removing the files of the next.
        data, offset = b"".join([*media.values(), uuid.uuid4().bytes]), 0
        self._packs.append(path := files.join(self._folder, f"{hashlib.sha256(data).hexdigest()[:32]}.media"))
        files.write(path, data)
        for sha256, own in media.items():
            self._places[sha256] = path, offset, len(own)
            offset += len(own)

    def _moved(self, source: files.Source) -> files.Source:
        if not isinstance(source, Embedded):
            return source
        return files.Packed(source.path, source.sha256, self._places.get(source.sha256))


def _embedded(materials: Materials, faces: Iterable[str], items: Iterable[str]) -> Iterator[Embedded]:
    sources = [materials.faces[name].image for name in faces]
    sources += (file for name in items for file in materials.items[name].media.values())
    return (source for source in sources if isinstance(source, Embedded))
