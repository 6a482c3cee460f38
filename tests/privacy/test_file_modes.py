import stat

from tests.inputs import builders as b
from tests.service import run, running, send


def open_to_others(*paths):
    return [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_all_that_a_run_makes_is_its_owners_alone_whatever_the_umask(tmp_path):
    with running("serve", "--max-disk-mb=1", log_dir=tmp_path / "new/logs", umask=0) as service:
        assert send(service.http_port, "POST", "/v1/traces", b.traces([b.chat_span(1)])).status == 200
        while not list(service.run_dir.glob("timeline-*")):
            service.ring(["a" * 200, "b" * 200], 20)
        service.stop()
    (service.run_dir / "report.html").unlink()
    assert run("report", service.run_dir, umask=0).returncode == 0
    assert run("analyze", service.run_dir, "--html", tmp_path / "asked.html", umask=0).returncode == 1
    made = list(tmp_path.rglob("*"))
    assert {".bin", ".msgpack", ".jsonl", ".json", ".log", ".html"} <= {path.suffix for path in made}
    assert not open_to_others(*made)


def test_an_older_run_is_closed_when_it_is_carried_on_and_the_users_folder_is_left_alone(tmp_path):
    with running("serve", log_dir=tmp_path) as service:
        service.stop()
    for folder in (tmp_path, service.run_dir):
        folder.chmod(0o755)
    with running("serve", log_dir=tmp_path) as service:
        assert open_to_others(tmp_path, service.run_dir) == [tmp_path]
