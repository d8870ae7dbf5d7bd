from harness import files_of, make_tar


def test_a_loose_file_overrides_the_bundle_and_survives_a_remount(work, mount):
    game = mount(make_tar(work / "game.tar", {"art/a": b"old", "art/b": b"kept"}), "--loose", work / "loose")
    (game / "art/a").write_bytes(b"new")
    game.forget()
    game.remount()
    assert files_of(game) == {"art/a": b"new", "art/b": b"kept"}
    assert files_of(work / "loose") == {"art/a": b"new"}
