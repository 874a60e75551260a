"""The demo's agenda and handlers, with only the config changed."""

import os
import tomllib

from tests.kubernetes.containers import VIDEO
from tests.kubernetes.installation import Namespace, claim, shoal_in
from tests.support.submitted import Submitted, submit
from tests.support.tools import ROOT
from tests.support.waiting import eventually

DEMO = ROOT / "examples/video"
RENDER = "from clip import render; render('/media/clip.mp4', 3, 320, 240)"
PLAY = "import av; print('shoal:result', sum(1 for _ in av.open('/media/out/master.m3u8').decode(video=0)))"


def test_the_demo_runs_as_pods(kube, kafka):
    as_pod = {
        "image": os.environ.get("SHOAL_TEST_VIDEO_IMAGE", VIDEO),
        "volumes": [{"path": "/media", "source": claim("shared")}],
    }
    commands = tomllib.loads((DEMO / "shoal.toml").read_text())["handlers"]
    commands |= {"render": {"command": ["python", "-c", RENDER]}, "play": {"command": ["python", "-c", PLAY]}}
    config = {"handlers": {kind: handler | as_pod for kind, handler in commands.items()}}
    with Namespace(kube) as namespace, shoal_in(namespace, kafka, config) as shoal:
        submit(shoal, "render").output()
        assert shoal.cli("apply", DEMO / "catalog.yaml").returncode == 0
        run = {"agendaTemplateId": "video", "payload": '{"video": "/media/clip.mp4", "out": "/media/out"}'}
        accepted = shoal.http.post("/agenda/service/run", json=run).json()["all"][0]

        Submitted(shoal, accepted["id"], accepted["progressId"]).succeeded()
        assert submit(shoal, "play").output() > 60
        eventually(lambda: not namespace.pods())
