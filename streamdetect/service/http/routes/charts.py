"""What the dashboard draws: a key's timeline, and what a stream is doing now."""

import asyncio
import heapq
import time
from functools import lru_cache
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Response
from pydantic import Field, model_validator

from streamdetect.charts.bins import Selection, merged
from streamdetect.charts.history import History, Window
from streamdetect.charts.parts import Source
from streamdetect.charts.recent import hottest_keys
from streamdetect.charts.timeline import MOST_FIELDS, USUAL_FIELDS, timeline, unit_of
from streamdetect.errors import InputError
from streamdetect.service.http.parameters import QueryModel, TheService, TheStream
from streamdetect.service.http.responses import json_response
from streamdetect.store import search

router = APIRouter(prefix="/v1/streams/{name}", tags=["charts"])

_LATEST_RECORDS = 1_500
_MOST_MARKS = 300
_MOST_KEYS = 50
_HOTTEST_KEYS = 12
_Place = Annotated[float, Field(ge=-6e13, le=2.5e14)]  # the years 69 to 9892, which leaves room for any zone


class ChartQuery(QueryModel):
    key: str | None = Field(None, description="By default, the records without a key.")
    field: list[str] = Field([], max_length=MOST_FIELDS, description=f"Repeatable. By default {USUAL_FIELDS} of them.")
    start: _Place | None = Field(None, description="Milliseconds since 1970, or a seq in a stream without times.")
    end: _Place | None = None
    last: Annotated[_Place, Field(gt=0)] | None = Field(None, description="This much, up to the key's newest record.")
    all: bool = Field(False, description="The key's whole history.")
    incident: str | None = Field(None, description="This incident, with its key, its fields and its surroundings.")
    bins: int = Field(1_500, ge=10, le=5_000, description="There are at most about this many bins.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if (self.start is None) != (self.end is None) or (self.start or 0) > (self.end or 0):
            raise ValueError("give both start and end, in that order")
        return self


@router.get("/chart")
def get_chart(stream: TheStream, service: TheService, query: Annotated[ChartQuery, Query()]) -> Response:
    """Values, bands, scores and incidents, in bins that keep every extreme. By default, of the newest records."""
    definition = stream.definition
    settings, schema = definition.settings, definition.schema
    source = Source.of(stream.log, settings)
    if source.bucketed:
        known = source.measures()
    else:
        known = settings.fields or tuple(name for name in schema.fields("number") if name not in settings.key_fields)
    incident = service.alerts.incident(query.incident) if query.incident else None
    if query.incident and (incident is None or incident.first["stream"] != definition.name):
        raise InputError("this stream has no such incident", "unknown_incident", status=404)
    blamed = [field["name"] for field in incident.first["fields"]] if incident else []
    chosen = [name for name in query.field if name in known]
    fields = tuple(dict.fromkeys(chosen)) or tuple(dict.fromkeys([*blamed, *known]))[:USUAL_FIELDS]
    detectors = tuple(detector.label for detector in settings.detectors)
    key = incident.first["key"] if incident else query.key or None
    selection = Selection(source.key_fields, key, fields, detectors, bool(schema.time_field))
    history = History(source, definition.generation, len(known), selection)

    if incident and query.start is None and not (query.all or query.last):
        window = history.around(incident.last["start_seq"], incident.last["end_seq"] or incident.last["seq"])
    else:
        window = _window(history, query)
    bins = history.between(*window, query.bins) if window else merged([], selection, 0)
    marked = []
    if len(bins):
        seqs = int(bins.first_seq.min()), int(bins.last_seq.max())
        marked = search.incidents_between(service.database, definition.name, key, *seqs, _MOST_MARKS)
        if incident and incident not in marked and len(marked) == _MOST_MARKS:
            marked.append(incident)
    return json_response(timeline(bins, selection, window, marked, settings) | {"known_fields": known})


def _window(history: History, query: ChartQuery) -> Window | None:
    unit = unit_of(history.selection)
    if query.start is not None and query.end is not None:
        return round(query.start * unit), round(query.end * unit)
    if query.all:
        return history.whole()
    latest = history.latest(1 if query.last else _LATEST_RECORDS)
    return (latest[1] - round(query.last * unit), latest[1]) if latest and query.last else latest


@router.get("/now")
async def get_now(stream: TheStream, service: TheService) -> Response:
    """The rate of arrival, and the keys with the highest scores among their last ten records."""
    keys = (await stream.status()).get("keys", 1)

    def look() -> dict[str, Any]:
        definition, log = stream.definition, stream.log
        source = Source.of(log, definition.settings)
        rate, idle = search.arrivals(service.database, definition.name, time.time())
        opened = search.open_by_key(service.database, definition.name)
        hottest = _hottest(source, definition.generation, log.boundary(), len(definition.schema.roles), keys)
        listed = [entry | {"open_incidents": opened.get(entry["key"], 0)} for entry in hottest]
        return {"records_a_second": rate, "idle_seconds": idle, "keys": listed}

    return json_response(await asyncio.to_thread(look))


@lru_cache(maxsize=256)
def _hottest(source: Source, generation: int, end: int, width: int, keys: int) -> list[dict[str, Any]]:
    """`generation` and `end` are here to tell when the cached answer is out of date."""
    return hottest_keys(source, keys, width, _HOTTEST_KEYS)


@router.get("/keys")
async def find_keys(stream: TheStream, containing: str = "") -> Response:
    """The first fifty keys that contain a text, in any case, among those whose models are in memory."""
    keys = await stream.keys_in_memory()
    text = containing.casefold()
    found = await asyncio.to_thread(heapq.nsmallest, _MOST_KEYS, (k for k in keys if k and text in k.casefold()))
    return json_response({"keys": found})
