import pytest

from nlp_pretrain.utils.processes import cpu_quotas


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, []),
        ({"jobs/cpu.max": "250000 100000", "jobs/mine/cpu.max": "max 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas(project, files, expected):
    for name, content in files.items():
        project.write(f"cgroup/{name}", content)
    assert list(cpu_quotas(project.folder / "cgroup", project.write("membership", "0::/jobs/mine\n"))) == expected
