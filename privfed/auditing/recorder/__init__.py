"""What runs inside the audited program's own interpreter, and writes a tape of its noise, samples and outputs.

It needs the standard library and NumPy, and touches torch, Opacus and Flower only once the program has imported them.
Its imports are relative, since `launch.py` loads it under another name where privfed may not be installed.
"""
