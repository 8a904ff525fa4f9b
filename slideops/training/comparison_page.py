def render_comparison(comparison, contenders):
    return ""
