"""Files and frames in, validated and labelled arrays out."""
