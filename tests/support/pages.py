from benchmarks.common import output


def assert_shown(topic, tables):
    """Each of the `tables` stands as it is in one of the topic's pages."""
    for path, text in output.filled_pages(topic, tables).items():
        assert path.read_text(encoding="utf-8") == text
