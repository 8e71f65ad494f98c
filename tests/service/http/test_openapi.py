import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdetect import Pipeline
from tests.samples import as_array, noise, records, spiked
from tests.servers import Server, unique_name

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
TYPES = ["application/json", "application/x-ndjson", "text/csv", "application/vnd.apache.arrow.stream", ""]


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(tmp_path):
    with Server(tmp_path) as server:
        incident = server.client.post("known", records(spiked(), timed=True))["alerts"][0]["incident"]
        (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.incident" = "{incident}"\nname = "known"\n')
        options = ["--checks", CHECKS, "--phases", "examples,fuzzing", "--max-examples", "25", "--seed", "1"]
        # Deleting the stream would leave the other routes nothing but 404 to answer.
        options += ["--exclude-method", "DELETE", "--request-timeout", "300", "--suppress-health-check", "all"]
        options += ["--exclude-path-regex", "/write$"]  # it cannot make protobuf; that reader has tests of its own
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert "/v1/streams/{name}/records" in server.http.get("/openapi.json").json()["paths"]
        assert [entry for entry in server.log() if entry["level"] == "error"] == []


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["cpu", "ts", "a", ""]), inner),
)
requests = st.one_of(
    anything.map(lambda body: {"json": body}),
    st.builds(
        lambda body, kind: {"content": body, "headers": {"Content-Type": kind}}, st.binary(), st.sampled_from(TYPES)
    ),
)


@given(requests)
def test_any_body_is_either_stored_or_leaves_the_model_as_it_was(server, request_options):
    stream, earlier, later = unique_name(), records(noise(200)), records(noise(20, seed=1))
    server.client.post(stream, earlier)
    response = server.http.post(f"/v1/streams/{stream}/records", **request_options)
    scores = as_array(server.client.post(stream, later, scores=True)["scores"]["auto"]["score"])
    if response.is_success:
        assert server.client.status(stream)["records"] == 220 + response.json()["accepted"]
        assert np.isfinite(scores).all()
    else:
        assert response.is_client_error
        np.testing.assert_array_equal(scores, Pipeline().process(earlier + later).scores["auto"].score[200:])
    server.client.delete(stream)
