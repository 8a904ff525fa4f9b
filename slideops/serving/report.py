def write_report(path, rows, summary, pictures):
    path.write_text("")
