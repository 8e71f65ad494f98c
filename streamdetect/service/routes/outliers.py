"""Global Analysis: a stream's stored records, ranked by a whole-table method."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, field_validator

from streamdetect.analysis import Row, analyse
from streamdetect.records.batch import Batch
from streamdetect.service.requests import TheService, TheStream, gives
from streamdetect.service.responses import json_response
from streamdetect.settings import StreamSettings
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.settings.base import Name

router = APIRouter(prefix="/v1/streams/{name}", tags=["outliers"])


class OutliersQuery(AnalysisOptions):
    top: int = Field(20, ge=1, le=10_000, description="How many records to list.")
    flagged: bool = Field(False, description="List the outliers only.")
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
async def get_outliers(stream: TheStream, service: TheService, query: Annotated[OutliersQuery, Query()]) -> Response:
    """Rank the stored records against all of them, or against those of another stream."""
    settings = stream.engine.definition.settings
    other = None if query.reference is None else service.stream(query.reference)
    async with service.heavy_work:
        first_seq, batch = await stream.history()
        reference = None if other is None else (await other.history())[1]
        return await asyncio.to_thread(_ranked, batch, first_seq, reference, settings, query)


def _ranked(
    batch: Batch, first_seq: int, reference: Batch | None, settings: StreamSettings, query: OutliersQuery
) -> Response:
    if not (query.fields or query.groups or query.method == "molic"):
        scored = tuple(name for name in settings.fields or () if name in batch.fields)
        query = query.model_copy(update={"fields": scored or None})
    key = settings.key_fields or batch.evident_key
    ranking = analyse(replace(batch, evident_key=key), query, reference, settings.zone)
    summary = ranking.summary()
    rows = ranking.rows(min(query.top, summary["flagged"]) if query.flagged else query.top)
    listed = [{"seq": first_seq + row["row"] - 1, **row, "row": first_seq + row["row"]} for row in rows]
    return json_response(summary | {"outliers": listed})
