"""What a user would write instead: FastAPI around river's HalfSpaceTrees, a model for each host, storing nothing.

python -m benchmarks.baseline PORT
"""

import gc
import json
import sys
from collections import Counter, defaultdict

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from benchmarks.peers import half_space_trees

app = FastAPI()
# By stream too: trees that were built on other fields take a slow path at each node whose field is absent.
streams = defaultdict(lambda: defaultdict(half_space_trees))
counts = Counter()


@app.post("/v1/streams/{name}/records")
async def post_records(name: str, request: Request) -> JSONResponse:
    try:
        body = json.loads(await request.body())
    except ClientDisconnect:  # wrk hangs up at the end of a round
        return JSONResponse({}, 400)
    records, models, alerts = body if isinstance(body, list) else [body], streams[name], 0
    known = len(models)
    for record in records:
        del record["time"], record["region"]
        alerts += models[record.pop("host")](record) > 0.99
    if len(models) > known:
        gc.freeze()  # or each full collection would visit every node of the new trees
    counts[name] += len(records)
    return JSONResponse({"accepted": len(records), "alerts": alerts})


@app.get("/v1/streams/{name}")
async def status(name: str) -> JSONResponse:
    return JSONResponse({"records": counts[name]})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
