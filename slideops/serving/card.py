def write_card(*args):
    pass
