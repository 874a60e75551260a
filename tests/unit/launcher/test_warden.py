import os
import signal
import subprocess

from shoal_pod_launcher.processes.warden import Warden


def sleeper(**environment):
    return subprocess.Popen(["sleep", "60"], env={"PATH": os.defpath} | environment, process_group=0)


def test_it_kills_the_groups_it_was_told_of_and_those_too_new_for_that_and_no_others():
    warden = Warden()
    told, new = sleeper(), sleeper(SHOAL_PAYLOAD_FILE=f"{warden.payloads}/a.json")
    released, anothers = sleeper(), sleeper(SHOAL_PAYLOAD_FILE=f"{warden.payloads}x/a.json")
    try:
        warden.guard(told.pid)
        warden.guard(released.pid)
        warden.release(released.pid)
        warden.close()

        assert (told.wait(30), new.wait(30)) == (-signal.SIGKILL, -signal.SIGKILL)
        assert (released.poll(), anothers.poll()) == (None, None)
    finally:
        for process in (told, new, released, anothers):
            process.kill()
            process.wait()
