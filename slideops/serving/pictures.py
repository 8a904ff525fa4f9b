def illustrate(path, heat, heatmap, geojson, pictures):
    from ..files import write_text

    for f in (heatmap, geojson, pictures):
        write_text(f, "{}")
