"""What Zhan et al. (2018) print. Rows of Tables 1 to 3 are in the order of `paper_design.CONDITIONS`."""

import numpy as np
import pandas as pd

# For each condition: the RMSE of attributes 1 to 5, then their Cor, in thousandths.
_TABLE_1 = """
232 230 224 228 227  923 938 916 925 920
210 210 203 201 207  962 966 950 955 953
229 228 225 229 231  928 938 932 933 928
210 204 202 205 209  956 961 962 958 957
245 245 237 240 240  898 890 873 909 882
235 233 226 229 230  923 941 932 934 932
241 243 239 245 244  888 896 897 901 893
231 230 226 231 234  934 943 936 938 931
"""
_TABLE_2 = """
158 152 144 141 125  956 972 984 990 993
121 112 108 100  94  976 988 992 995 996
152 142 140 134 123  952 973 983 991 994
108 106 104  98  90  976 987 992 995 997
198 188 190 198 179  929 956 975 987 990
153 153 150 140 132  960 972 981 990 994
184 177 180 172 169  925 957 973 985 990
145 142 142 136 126  954 970 985 989 994
"""
# For each condition: the RMSE of θ, then its Cor.
_TABLE_3 = "494 968  391 979  506 967  400 980  618 959  495 969  617 957  506 968"

_PINC, _HO_PINC, _THETA = (
    np.array(table.split(), float).reshape(8, 2, -1) / 1000 for table in (_TABLE_1, _TABLE_2, _TABLE_3)
)
# For each condition: (RMSE or Cor, attribute and then any θ).
RECOVERY = [*_PINC, *np.concatenate([_HO_PINC, _THETA], 2)]

# Table 4. Its PINC row is what Beta(0.5, 0.5) gives, although the text says Beta(1, 1).
INDICES = pd.DataFrame(
    [
        [80233.58, 89829.31, 84539.30],
        [80880.11, 84043.92, 83233.54],
        [81246.47, 87608.53, 84191.80],
        [81143.27, 86752.73, 84167.54],
    ],
    ["pinc-half", "ho-pinc", "dina", "ho-dina"],
    ["-2LL", "DIC", "-2LCPO"],
)

# Table 5, by person: mastery under HO-PINC, and the profile under HO-DINA.
MASTERY = {1: (0.909, 0.916, 0.978), 889: (0.429, 0.605, 0.768), 14: (0.255, 0.455, 0.593), 1071: (0.084, 0.246, 0.301)}
PROFILES = {1: (1, 1, 1), 889: (0, 1, 1), 14: (0, 0, 1), 1071: (0, 0, 0)}
