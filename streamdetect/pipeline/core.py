"""The pipeline that the library, the commands, the service and Spark all run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamdetect.arrays import Bools
from streamdetect.detectors.base import BAND, FINDING
from streamdetect.detectors.needs import unmet_need
from streamdetect.limits import MAX_KEYS
from streamdetect.pipeline.admission import INVALID, LATE, PAUSED, PRESENT, UNSCORED, UNTIMED
from streamdetect.pipeline.buckets.scoring import score_buckets
from streamdetect.pipeline.fields import newcomers, sources
from streamdetect.pipeline.incidents.alerts import AlertMaker
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.keys.retirement import Retirer
from streamdetect.pipeline.keys.snapshots import Snapshots
from streamdetect.pipeline.models import Models
from streamdetect.pipeline.progress import Progress
from streamdetect.pipeline.result import Buckets, Result, Scores, StraySummary, unscored_warning
from streamdetect.pipeline.role_warnings import RoleWarnings
from streamdetect.pipeline.scoring import score_records
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.settings import StreamSettings

# The members of `Progress` that the kernels count, with their positions in the tally.
_TALLIED = {"late": LATE, "invalid": INVALID, "unscored": UNSCORED, "paused": PAUSED, "untimed": UNTIMED}


class Pipeline:
    """Scores records in the order given, learns from them, and raises alerts.

    `settings` are a stream's settings, as a dict or a `StreamSettings`. `stream` and `generation` go into the alerts
    and their incidents' names. Records of keys beyond `max_keys` are counted but not scored. Unless `retires` is
    false, `retire_after` runs by the stream's record times. Use it from one thread at a time.
    """

    def __init__(
        self,
        settings: StreamSettings | Mapping[str, Any] | None = None,
        *,
        stream: str = "default",
        generation: int = 1,
        max_keys: int = MAX_KEYS,
        retires: bool = True,
    ) -> None:
        self.settings = StreamSettings.read({} if settings is None else settings)
        self.stream, self.generation, self.max_keys = stream, generation, max_keys
        self.records = 0
        self.models = Models(self.settings, max_keys)
        self.snapshots = Snapshots(self.models.keys)
        self.alerts = AlertMaker(self.models, stream, generation)
        self.retirer = Retirer(self.models.keys, self.alerts)
        self._retires = retires
        self._decoder = Decoder(self.settings)
        self._role_warnings = RoleWarnings(self.settings)
        self._unreadable = self._counted_from = 0
        self._needs: list[str] = []
        self._settled_columns: tuple[str, ...] | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        return self.models.fields

    def process(self, table: Any, *, bands: bool = False, live: Bools | None = None) -> Result:
        """Score and learn a NumPy array, a pandas or polars frame, an Arrow table or a list of dicts.

        The alerts of records that are not `live` are marked as backfill.
        """
        if isinstance(table, Batch):
            batch, decoder = table, self._decoder
        else:
            batch, decoder = self._decoder.table(table)
        if batch.fields != self._settled_columns or self._needs:
            self._meet_columns(batch)
        self._decoder = decoder
        count, models, gatherer = len(batch.values), self.models, self.models.gatherer
        result = Result(self.records, {}, [], [], {})
        for watcher in models.watchers:
            result.scores[watcher.name] = Scores(np.empty(count, FINDING))
            if bands and not gatherer:
                result.bands[watcher.name] = np.empty((count, len(self._sources)), BAND)
        if not count and not gatherer:
            return result

        buckets: list[Buckets] = []
        for records, part in self._between_retirements(self.keyed(batch) if gatherer else batch, live, result):
            if gatherer:
                raised, closed = score_buckets(models, gatherer, records, self.records, part, bands)
                buckets.append(closed)
            else:
                raised = score_records(models, records, self._sources, self.records, part)
            for each in raised:
                backfill = live is not None and not live[each.event.seq - result.first_seq]
                result.alerts.append(self.alerts.alert(each, backfill=backfill))
            self.records += len(records.values)
        if gatherer:
            result.buckets = Buckets.joined(buckets)
            result.advice += gatherer.warnings(batch)
        self._add_warnings(batch, result)
        return result

    def keyed(self, batch: Batch) -> Batch:
        """The batch, but without the sensor of long records among the fields that evidently tell keys apart."""
        if (sensor := self.settings.sensor_field) not in batch.evident_key:
            return batch
        return replace(batch, evident_key=tuple(name for name in batch.evident_key if name != sensor))

    def score(self, table: Any) -> Result:
        """Score records against the models as they are, and leave everything unchanged."""
        return replace(self.frozen_copy().process(table), alerts=[])

    def frozen_copy(self) -> "Pipeline":
        """It takes each key's state from this pipeline when it first needs it."""
        copy = Pipeline(self.settings.without_learning(), stream=self.stream, max_keys=self.max_keys, retires=False)
        copy.resume(self.progress())
        copy.snapshots.load_from(self.snapshots)
        copy._decoder = self._decoder
        return copy

    def configure(self, settings: StreamSettings | Mapping[str, Any]) -> None:
        """Change the rules, such as `frozen` or `sensitivity`, from the next record on. The models stay as they are."""
        settings = StreamSettings.read(settings)
        settings.require_models_of(self.settings)
        self.settings, self._role_warnings = settings, RoleWarnings(settings)
        self._decoder = Decoder(settings, self._decoder.schema)
        self._set_fields(self.fields)

    def check_width(self, fields: int) -> None:
        """Refuse so many fields if one key's state would be too large."""
        self.models.keys.check_width(max(fields, 1))

    def in_maintenance(self, time: int) -> bool:
        return self.models.rules.in_maintenance(time)

    def active_for(self, key: Key, time: int) -> float:
        """For how many microseconds `active_when` has let the key be watched at `time`; not above 0 in a pause."""
        models = self.models
        if models.activity is None or key not in self.snapshots:
            return np.inf
        return models.activity.active_for(models.keys.slot(key), time, models.rules.periods)

    def status(self) -> dict[str, Any]:
        progress, keys = self.progress(), self.models.keys
        counted = self.records - self._counted_from
        missing = {name: counted - count for name, count in zip(self.fields, progress.present, strict=True)}
        waits = [each.detector.warm_up_left(keys.slots[key]) for key in keys.newest() for each in self.models.watchers]
        return {
            "records": self.records,
            "keys": keys.known,
            "fields": list(self.fields),
            "measures": list(self.models.measures),
            "missing": {} if self.settings.align else missing,
            **{name: getattr(progress, name) for name in (*_TALLIED, "unreadable", "retired")},
            "needs": self._needs,
            "warm_up_left": max(waits, default=None),
        }

    def progress(self) -> Progress:
        """With the keys' snapshots, this is all of the state."""
        tally, retirer = self.models.tally.tolist(), self.retirer
        return Progress(
            records=self.records,
            fields=self.fields,
            present=tuple(tally[PRESENT : PRESENT + len(self.fields)]),
            unreadable=self._unreadable,
            counted_from=self._counted_from,
            retired=retirer.count,
            retired_at=retirer.last_seq,
            swept=retirer.swept,
            **{name: tally[position] for name, position in _TALLIED.items()},
        )

    def resume(self, progress: Progress) -> None:
        """Carry on from another pipeline's progress. Its keys come through `snapshots`."""
        self._set_fields(progress.fields or self.fields)
        tally, retirer = self.models.tally, self.retirer
        self.records, self._unreadable = progress.records, progress.unreadable
        self._counted_from = progress.counted_from
        retirer.count, retirer.last_seq, retirer.swept = progress.retired, progress.retired_at, progress.swept
        tally[list(_TALLIED.values())] = [getattr(progress, name) for name in _TALLIED]
        tally[PRESENT : PRESENT + len(progress.present)] = progress.present

    def _set_fields(self, fields: tuple[str, ...]) -> None:
        self.models.prepare(self.settings, fields)
        self._settled_columns = None

    def _meet_columns(self, batch: Batch) -> None:
        settings, models = self.settings, self.models
        if joining := newcomers(batch, self.fields, settings):
            self._set_fields(self.fields + joining)
        self._sources = sources(batch, self.fields)
        # A column that has had no value yet must be looked at again in the next batch.
        settled = settings.fields or set(batch.fields) <= {*self.fields, *models.key_fields}
        self._settled_columns = batch.fields if settled and not settings.sensor_field else None
        if len(batch):
            texts = () if models.gatherer else models.label_fields(batch)
            needs = (unmet_need(options, models.measures, texts) for options in settings.detectors)
            self._needs = [need for need in needs if need]

    def _between_retirements(self, batch: Batch, live: Bools | None, result: Result) -> Iterable[tuple[Batch, Result]]:
        """Runs of the batch, each with its part of the result. The keys that are due are retired before each."""
        if not self._retires or self.settings.retire_after is None or batch.times is None:
            return ((batch, result),)
        runs = self.retirer.runs(batch.times, live, self.settings.retire_after, result.first_seq, result.alerts)
        return ((batch.take(run), result.part(run)) for run in runs)

    def _add_warnings(self, batch: Batch, result: Result) -> None:
        if batch.strays:
            self._unreadable += len(batch.strays)
            result.warnings += StraySummary().add(batch.strays).warnings()
        result.advice += self._needs
        if batch.texts:
            result.advice += self._role_warnings.about(batch)
        if result.advice:
            result.warnings += dict.fromkeys(result.advice)
        if result.refused:
            result.warnings.append(unscored_warning(len(result.refused), self.max_keys))
