"""Plants faults in a copy of a release."""

import os
import shutil


def edited(folder, file, changes):
    """A copy made of links, but for one file. Its path is fixed, so its build is cached."""
    copy = folder.with_name(f"{folder.name}-edited")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy, copy_function=os.link)
    (path,) = copy.glob(file)
    text = path.read_text()
    for right, wrong in changes:
        assert right in text
        text = text.replace(right, wrong)
    path.unlink()
    path.write_text(text)
    return copy
