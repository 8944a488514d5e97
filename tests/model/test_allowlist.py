import pytest

from emberlet.core.errors import Forbidden, UsageError
from emberlet.model.allowlist import Allowlist

PREFIXES = ["https://Models.test/team/a", "http://models.test:8080/", "s3://bucket/team/a/", "s3://whole"]


def allows(allowlist, location):
    try:
        allowlist.check(str(location))
    except Forbidden:
        return False
    return True


@pytest.mark.parametrize(
    "url",
    [
        "https://models.test/team/a",
        "HTTPS://MODELS.test:443/team/a/m.mar",
        "https://models.test/team/%61/m.mar?next=../..#sha256=0",
        "https://models.test/team/b/../a/./m.mar",
        "https://models.test/team/a/group%2Fproject/m..mar",
        "https://me:secret@models.test/team/a/m.mar",
        "http://models.test:8080/m.mar",
        "s3://bucket/team/a",
        "s3://bucket/team/a/m.mar#sha256=0",
        "s3://whole/m/1/",
    ],
)
def test_a_url_under_a_prefix_is_allowed(url):
    assert allows(Allowlist(PREFIXES), url)


@pytest.mark.parametrize(
    "url",
    [
        "https://models.test/team",
        "https://models.test/team/ab/m.mar",
        "https://models.test/team/A/m.mar",
        "https://models.test/team%2Fa/m.mar",
        "https://models.test/team/a/../b/m.mar",
        "https://models.test/team/a/%2e%2E/b/m.mar",
        "https://models.test/team/a/%252e%252e/b/m.mar",
        "https://models.test/team/a/..%2Fb/m.mar",
        "https://models.test/team/a/..%5Cb/m.mar",
        "https://models.test/team/a/..\\b/m.mar",
        "https://models.test/team/a/..;x/b/m.mar",
        "https://models.test/team/a/.\t./b/m.mar",
        "https://models.test/team/b/%2e%2e/a/m.mar",
        "https://models.test?/team/a/m.mar",
        "https://models.test.other.test/team/a/m.mar",
        "https://models.test@other.test/team/a/m.mar",
        "https://other.test\\@models.test/team/a/m.mar",
        "https://other.test#@models.test/team/a/m.mar",
        "https://models.test:8080/team/a/m.mar",
        "https://models.test:0/team/a/m.mar",
        "https://models.test:port/team/a/m.mar",
        "http://models.test/team/a/m.mar",
        "ftp://models.test/team/a/m.mar",
        "s3://bucket/team/ab",
        "s3://bucket/team/%61/m.mar",
        "s3://bucket/team/a/../b/m.mar",
        "s3://bucket/team/b/../a/m.mar",
        "s3://whole-other/m.mar",
        "/team/a/m.mar",
    ],
)
def test_any_other_url_is_forbidden(url):
    assert not allows(Allowlist(PREFIXES), url)


def test_a_refusal_names_the_flags_and_no_secret():
    with pytest.raises(Forbidden, match=r"'https://models.test/m' is not an allowed source.*--allow-source"):
        Allowlist([]).check("https://me:secret@models.test/m?token=secret")


@pytest.mark.parametrize("prefix", ["my store", "~/my store/", "alias", "FILE://{home}/my%20store"])
def test_local_paths_are_judged_by_where_they_lead(tmp_path, monkeypatch, prefix):
    store, private = tmp_path / "my store", tmp_path / "private"
    (store / "a/b").mkdir(parents=True)
    private.mkdir()
    (tmp_path / "alias").symlink_to(store)
    (store / "out").symlink_to(private)
    (store / "deep").symlink_to(store / "a/b")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    allowlist = Allowlist([prefix.format(home=tmp_path)])

    inside = [store, store / "absent.mar", store / "a/../m", store / "deep", "alias/m", (store / "m").as_uri()]
    assert [location for location in inside if not allows(allowlist, location)] == []
    outside = [
        tmp_path,
        f"{store}-old/m",
        store / "../private",
        store / "out/m",
        store / "out/../m",
        store / "deep/../../private",
        store.as_uri() + "/%2e%2e/private",
        f"file://other.test{store}/m",
        f"{store}/m\0",
        "",
    ]
    assert [location for location in outside if allows(allowlist, location)] == []


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        ("", "not a path"),
        ("https://", "no host"),
        ("s3://", "BUCKET"),
        ("s4://bucket", "unknown scheme"),
        ("https://*.models.test", "wildcard"),
        ("file://models", "file:///PATH"),
        ("https://me:secret@models.test/", "no credentials"),
        ("https://models.test/get?folder=a", "query"),
        ("s3://bucket/a/../b", r"'\.\.'"),
    ],
)
def test_a_bad_prefix_is_a_usage_error(prefix, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        Allowlist([prefix])
    assert "secret" not in str(caught.value)
