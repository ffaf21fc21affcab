"""The theory's answers as labelled results, laid out as ``simulate`` lays out its own."""
