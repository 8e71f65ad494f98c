"""What a user would write instead: FastAPI around river's HalfSpaceTrees, storing nothing.

python -m benchmarks.baseline PORT
"""

import json
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from benchmarks.peers import half_space_trees

app = FastAPI()
score_then_learn = half_space_trees()


@app.post("/v1/streams/{name}/records")
async def post_records(name: str, request: Request) -> JSONResponse:
    body = json.loads(await request.body())
    scores = [score_then_learn(record) for record in (body if isinstance(body, list) else [body])]
    return JSONResponse({"accepted": len(scores), "alerts": sum(score > 0.99 for score in scores)})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
