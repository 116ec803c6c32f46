"""The functions and certificate classes that `riskcert` exports.

A module that defines a certificate class is imported here, so that `load` knows every class.
"""

from riskcert.api import abstention as abstention
from riskcert.api import comparing as comparing
from riskcert.api import means as means
from riskcert.api import proxy as proxy
from riskcert.api import scores as scores
