"""The scorecard, as a running daemon serves it."""


def test_the_api_and_the_metrics_serve_the_scorecard(daemon):
    (north,) = daemon.get("/api/scorecard?fleet=north").json["scores"]
    assert (north["lives"]["removed"], north["objections"]) == (1, {})
    assert b'fate="removed",fleet="north"} 1.0' in daemon.get("/metrics").body
    assert daemon.get("/api/scorecard?fleet=nowhere").json["scores"] == []
    assert daemon.get("/api/scorecard?feet=north").status == 400
