"""Turn failures into findings: where, what, who and when. docs/diagnosis.md gives the method."""
