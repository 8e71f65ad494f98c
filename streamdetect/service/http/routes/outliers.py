"""Global Analysis: a stream's stored records, ranked by a whole-table method."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, field_validator

from streamdetect.analysis import Row
from streamdetect.analysis.entry import rank_filtered
from streamdetect.analysis.filters import Filter
from streamdetect.service.http.parameters import QueryModel, TheService, TheStream, gives
from streamdetect.service.http.responses import json_response
from streamdetect.service.queries.history import read_history
from streamdetect.service.streams.queue import Stream
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.settings.base import Name

router = APIRouter(prefix="/v1/streams/{name}", tags=["outliers"])


class OutliersQuery(AnalysisOptions, QueryModel):
    top: int = Field(20, ge=1, le=10_000, description="How many records to list.")
    flagged: bool = Field(False, description="List the outliers only.")
    from_seq: int = Field(0, ge=0, lt=2**63, description="Keep the records from this one on.")
    reference: Name | None = Field(None, description="A stream of normal records to learn from, for ocsvm and molic.")

    @field_validator("fields", "exclude", "novel", mode="before")
    @classmethod
    def _repeated_or_with_commas(cls, given: object) -> object:
        return ",".join(given) if isinstance(given, list) else given


class RankedRecord(Row):
    seq: int


class Ranked(BaseModel):
    method: str
    fields: list[str]
    analysed: int
    flagged: int = Field(description="How many of all the analysed records are outliers.")
    threshold: float
    notes: list[str] = Field(description="What was left out, sampled or assumed.")
    details: dict[str, Any]
    outliers: list[RankedRecord] = Field(description="The strangest first. `row` is `seq` + 1.")


@router.get("/outliers", responses=gives(Ranked))
async def get_outliers(
    request: Request, stream: TheStream, service: TheService, query: Annotated[OutliersQuery, Query()]
) -> Response:
    """Rank the stored records against all of them, or against those of another stream."""
    normal = stream if query.reference is None else service.stream(query.reference)
    async with service.heavy_work:
        if await request.is_disconnected():  # or the retries of an impatient client would pile up
            return Response(status_code=499)
        return await asyncio.to_thread(_ranked, stream, normal, query)


def _ranked(stream: Stream, normal: Stream, query: OutliersQuery) -> Response:
    settings, schema = stream.definition.settings, stream.definition.schema
    batch, seqs, whole = read_history(stream.log, schema, Filter.of(query, settings.zone), query.from_seq)
    reference, whole_reference = None, True
    if query.reference or query.reference_where:
        reference, _, whole_reference = read_history(
            normal.log, normal.definition.schema, Filter(query.reference_where)
        )
    if not (query.fields or query.groups or query.method == "molic"):
        scored = tuple(name for name in settings.fields or () if name in batch.fields)
        query = query.model_copy(update={"fields": scored or None})
    key = settings.key_fields or batch.evident_key
    ranking = rank_filtered(replace(batch, evident_key=key), seqs, reference, query)
    if not whole:
        ranking.notes.append(
            f"To bound memory, only the {len(seqs):,} newest records are ranked, from seq {seqs[0]:,}. "
            "Reach older ones with until or where."
        )
    if not whole_reference:
        ranking.notes.append("To bound memory, only the newest records of the reference are used.")
    summary = ranking.summary()
    rows = ranking.rows(min(query.top, summary["flagged"]) if query.flagged else query.top)
    return json_response(summary | {"outliers": [{"seq": row["row"] - 1, **row} for row in rows]})
