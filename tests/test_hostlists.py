import itertools
import random

import pytest

from hpcperf.model.errors import HpcperfError
from hpcperf.model.hostlists import count_hosts, expand_hosts


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("login,r2-n[08-10,15],g[9-10],g01", "login r2-n08 r2-n09 r2-n10 r2-n15 g9 g10 g01"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[099-101]-ib", "n099-ib n100-ib n101-ib"),
        ("n[1-3,2-4],n1", "n1 n2 n3 n4"),
        ("n[1,01]", "n1 n01"),
        ("a b, c", "a b c"),
        ("", ""),
    ],
)
def test_lists_expand_in_order_with_their_padding(text, hosts):
    assert expand_hosts(text) == hosts.split()
    assert count_hosts(text) == len(hosts.split())


@pytest.mark.parametrize("text", ["nid[004516,004+", "n]1[", "n[]", "n[3-1]", "n[a-c]", "n[1,[2]]", "n[1-]"])
@pytest.mark.parametrize("read", [expand_hosts, count_hosts])
def test_a_damaged_list_is_refused(read, text):
    with pytest.raises(HpcperfError, match="not a host list"):
        read(text)


@pytest.mark.parametrize("text", ["n[0-999999999999]", "r[1-2000]n[1-2000]"])
@pytest.mark.parametrize("read", [expand_hosts, count_hosts])
def test_a_list_of_millions_is_refused_before_it_is_expanded(read, text):
    with pytest.raises(HpcperfError, match="more than 1,000,000 hosts"):
        read(text)


def folded(prefix, numbers, width):
    """The list that Slurm would write for these rising numbers."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = [f"{run[0]:0{width}d}" + f"-{run[-1]:0{width}d}" * (len(run) > 1) for run in runs]
    return f"{prefix}[{','.join(ranges)}]"


def test_folding_hosts_and_expanding_them_gives_them_back():
    chance = random.Random(7)
    for _ in range(300):
        entries, hosts = [], []
        for prefix in chance.choices(["n", "gpu-", "r1c", "x.y"], k=chance.randint(1, 3)):
            numbers, width = sorted(chance.sample(range(85, 115), chance.randint(1, 20))), chance.randint(1, 5)
            entries.append(folded(prefix, numbers, width))
            hosts += [prefix + str(number).zfill(width) for number in numbers]
        assert expand_hosts(",".join(entries)) == list(dict.fromkeys(hosts))
        assert count_hosts(",".join(entries)) == len(set(hosts))
