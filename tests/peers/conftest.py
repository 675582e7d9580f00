def pytest_terminal_summary(terminalreporter):
    """Prints the figures that tests recorded with `record_property`, as one Markdown table for each set of columns."""
    tables = {}
    for outcome in "passed", "failed":
        for report in terminalreporter.getreports(outcome):
            if report.when == "call" and report.user_properties and "peers" in report.keywords:
                header, row = zip(*report.user_properties, strict=True)
                tables.setdefault(header, []).append(row)
    for header, rows in tables.items():
        terminalreporter.line("")
        for row in header, ["---"] * len(header), *rows:
            terminalreporter.line(f"| {' | '.join(row)} |")
