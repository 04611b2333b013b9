def write_report(campaign):
    pass
