"""Which labels look wrong, which photos are worth a label, and which may be new classes. Arrays in, arrays out."""
