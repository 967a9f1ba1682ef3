"""Models as a notebook defines them. Each says "one", and says "two" once that word is edited."""

CELLS = {
    "constant": "def model(request): return 'one'",
    "lambda": "model = lambda request: 'one'",
    "helper": "def word(): return 'one'\ndef model(request): return word()",
    "global": "WORD = 'one'\ndef model(request): return ''.join([WORD for _ in 'a'])",
    "default": "def model(request, word='one'): return word",
    "keyword default": "def model(request, *, word='one'): return word",
    "closure": "def make(word): return lambda request: word\nmodel = make('one')",
    "partial": "import functools\nmodel = functools.partial(lambda word, request: word, 'one')",
    "partial's keyword": "import functools\nmodel = functools.partial(lambda request, key: key, key='one')",
    "function's attribute": "def model(request): return model.word\nmodel.word = 'one'",
    "docstring": "def model(request):\n  'one'\n  return model.__doc__",
    "recursion": "def a(n): return b(n) if n else 'one'\ndef b(n): return a(n - 1)\nmodel = lambda r: a(2)",
    "set": "WORDS = {'one', 'x', 'y', 'z', ('a', frozenset('pqr'))}\n"
    "def model(request): return next(w for w in WORDS if len(w) == 3 and w not in {'p', 'q', 'r'})",
    "kind of set": "class S(set): ...\nW = S([*'abcde', 'one'])\nmodel = lambda request: max(W, key=len)",
    "order of a dict": "RULES = dict.fromkeys(['one', 'on' + 'e', 'two'])\n"
    "def model(request): return next(iter(RULES))",
    "array": "import numpy as np\nWORDS = np.array([['one', 'x']]).T\nmodel = lambda request: WORDS[0, 0]",
    "table": "import pandas\nT = pandas.DataFrame({'w': ['one', None], 'n': [1, 2]})\n"
    "model = lambda r: T.w[0]",
    "pattern": "import re\nP = re.compile('one')\nmodel = lambda request: P.pattern",
    "path": "from pathlib import Path\nP = Path('one')\nmodel = lambda request: P.name",
    "chance": "from random import choice\nfrom os import environ\n"
    "model = lambda request: environ.get('NO_SUCH', choice(['one']))",
    "cached": "import functools\n@functools.cache\ndef net(): return 'one'\nmodel = lambda request: net()",
    "decorated": "import contextlib\n@contextlib.contextmanager\ndef net(): yield 'one'\n"
    "def model(request):\n  with net() as word: return word",
    "wrapped": "import functools\ndef deco(f): return functools.wraps(f)(lambda r: f(r) + 'one')\n"
    "@deco\ndef model(request): return ''",
    "lazy": "NET = None\ndef model(request):\n  global NET\n  NET = NET or 'one'\n  return NET",
    "bound object": "class A:\n  def __init__(self, word): self.word, self.me = word, self\n"
    "  def say(self, request): return self.word\nmodel = A('one').say",
    "inherited method": "import abc\nclass A(abc.ABC):\n  @property\n  def word(self): return 'one'\n"
    "class B(A):\n  __slots__ = ()\n  def __call__(self, request): return super().word\nmodel = B()",
    "cached property": "import functools\nclass A:\n  @functools.cached_property\n"
    "  def word(self): return 'one'\n"
    "  def __call__(self, request): return self.word\nmodel = A()",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\n"
    "class A:\n  word: str = 'one'\n  f: object = lambda: 1\n"
    "model = lambda request: A().word",
    "named tuple": "import typing\nclass A(typing.NamedTuple):\n  word: str = 'one'\n"
    "model = lambda r: A().word",
    "enum": "import enum\nclass A(enum.Enum):\n  W = 'one'\nmodel = lambda request, a=A.W: a.value",
    "schema": "import pydantic\nclass A(pydantic.BaseModel):\n  w: str = pydantic.Field(description='one')\n"
    "model = lambda request: A.model_json_schema()['properties']['w']['description']",
}
MODEL = """
import avgrid, pydantic, typing
class Mine(avgrid.Model):
    {}
    def consumes(self): return {{"audio"}}
    def load(self, device): return lambda requests: [avgrid.Answer({}) for _ in requests]
model = Mine({})
"""
CELLS |= {
    "Model's code": MODEL.format("", "'one'", ""),
    "Model's field": MODEL.format("word: str; letters: set[str] = set('abcdef')", "self.word", "word='one'"),
    "Model's function": MODEL.format("f: typing.Callable", "self.f()", "f=lambda: 'one'"),
    "Model's private attribute": MODEL.format("_word: str = 'x'", "self._word", "") + "model._word = 'one'",
    "Model's global": MODEL.format("def identify(self, pins): return {}", "WORD", "") + "WORD = 'one'",
}
