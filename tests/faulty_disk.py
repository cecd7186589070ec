"""Stands in front of `pager.store.disk`: it fails operations, and knows what is durable."""

import errno
import os
import random
import threading

from pager.store import disk

OPERATIONS = [
    name for name, value in vars(disk).items() if getattr(value, "__module__", "") == disk.__name__
]


class Inode:
    def __init__(self, contents=b""):
        self.now = self.synced = contents


class FaultyDisk:
    """It watches one folder, which need not exist yet.

    `fault(number, name)` may give an errno or "short". `before(name)` sees each moment.
    """

    def __init__(self, folder, fault=lambda number, name: None, before=lambda name: None):
        self._folder, self._fault, self._before = str(folder), fault, before
        self.count, self._turn, self._open = 0, threading.RLock(), {}
        self.exists = self._exists_durably = folder.exists()
        files = folder.iterdir() if self.exists else ()
        self._files = {file.name: Inode(file.read_bytes()) for file in files}
        self._durable, self._pending = dict(self._files), []  # each a dict of names that changed

    def install(self, monkeypatch):
        for name in OPERATIONS:
            monkeypatch.setattr(disk, name, self._wrapped(name, getattr(disk, name)))
        return self

    def _wrapped(self, name, real):
        def operation(*arguments):
            with self._turn:
                self._before(name)
                fault, self.count = self._fault(self.count, name), self.count + 1
                if fault and name == "write":  # some bytes get through first
                    file, data = arguments
                    self._write(file, data, done := real(file, data[: (len(data) + 1) // 2]))
                    if fault == "short":
                        return done
                if fault and fault != "short":
                    raise OSError(fault, errno.errorcode[fault])
                result = real(*arguments)
                getattr(self, f"_{name}", lambda *_: None)(*arguments, result)
                return result

        return operation

    def _change(self, **names):
        self._pending.append(names)
        self._files = {name: inode for name, inode in (self._files | names).items() if inode}

    def _open_file(self, path, mode, file):
        if (name := os.path.basename(path)) not in self._files:
            self._change(**{name: Inode()})
        self._open[file] = self._files[name]
        self._files[name].now *= "w" not in mode

    def _write(self, file, data, count):
        self._open[file].now += bytes(data[:count])

    def _resize(self, file, nbytes, _):
        self._open[file].now = self._open[file].now.ljust(nbytes, b"\0")[:nbytes]

    def _sync(self, file, _):
        self._open[file].synced = self._open[file].now

    def _rename(self, source, target, _):
        source, target = map(os.path.basename, (source, target))
        self._change(**{source: None, target: self._files[source]})

    def _remove(self, path, _):
        self._change(**{os.path.basename(path): None})

    def _make_folder(self, path, _):
        self.exists = True

    def _remove_folder(self, path, _):
        self.exists = False

    def _sync_folder(self, path, _):
        if path == self._folder:
            self._durable, self._pending = dict(self._files), []
        else:
            self._exists_durably = self.exists

    def files(self):
        return {name: inode.now for name, inode in self._files.items()}

    def after_power_loss(self, seed):
        """The files, or None if the folder is lost. Seed 0 keeps only what was synced, 1 also all
        names, and the others any changes of names, in any mix, and any part of unsynced data."""
        chance, names = random.Random(f"{seed} {self.count}"), dict(self._durable)

        def survives():
            return seed == 1 or (seed > 1 and chance.random() < 0.5)

        def contents(inode):
            if seed < 2 or inode.now == inode.synced:
                return inode.synced
            size = chance.randint(0, len(inode.now))
            return chance.choice(
                [inode.now, inode.now[:size], inode.now[:size].ljust(len(inode.now), b"\0")]
            )

        if not (self.exists if survives() else self._exists_durably):
            return None
        for change in self._pending:
            names |= change if survives() else {}
        return {name: contents(inode) for name, inode in names.items() if inode}
