"""The limits of containers, systemd units and Slurm jobs, as the kernel shows them."""

import os

import pytest

from scorewatch import executors

V2 = "30 24 0:26 {root} {home}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "36 32 0:31 {root} {home}/cpu,cpuacct rw shared:15 - cgroup cgroup rw,cpu,cpuacct\n"
    "40 32 0:35 {root} {home}/memory rw - cgroup cgroup rw,memory\n" + V2
)
CASES = {
    "a systemd unit in a limited slice": (
        "0::/batch.slice/nightly.service",
        V2,
        "/",
        {
            "unified/batch.slice/cpu.max": "250000 100000",
            "unified/batch.slice/memory.max": "9000",
            "unified/batch.slice/nightly.service/cpu.max": "max 100000",
            "unified/batch.slice/nightly.service/memory.max": "max",
            "unified/batch.slice/nightly.service/memory.high": "5000",
            "unified/batch.slice/other.service/memory.max": "1",
        },
    ),
    "a container with a namespace": ("0::/", V2, "/", {"unified/cpu.max": "30 10", "unified/memory.max": "5000"}),
    "a Slurm step": (
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/",
        V1,
        "/",
        {
            "memory/slurm/job_7/memory.limit_in_bytes": "5000",
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/other/cpu.cfs_quota_us": "1",
            "cpu,cpuacct/other/cpu.cfs_period_us": "1",
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "300000",
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000",
        },
    ),
    "a container that sees only its own part": (
        "4:memory:/docker/abc/job\n3:cpu,cpuacct:/docker/abc",
        V1,
        "/docker/abc",
        {
            "memory/job/memory.limit_in_bytes": "5000",
            "cpu,cpuacct/cpu.cfs_quota_us": "3",
            "cpu,cpuacct/cpu.cfs_period_us": "1",
        },
    ),
}


@pytest.fixture(autouse=True)
def a_large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize("case", CASES)
def test_the_lowest_limit_on_the_way_to_the_root_holds(case, tmp_path):
    groups, mounts, root, files = CASES[case]
    for name, text in (files | {"cgroup": groups, "mountinfo": mounts.format(root=root, home=tmp_path)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (executors.usable_cores(), executors.usable_memory()) == (3, 5000)


def test_without_control_groups_the_machine_is_the_limit():
    assert executors.usable_cores() == 64
    assert executors.usable_memory() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
