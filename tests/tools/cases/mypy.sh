use python
write main.py 'def double(number: int) -> int:' '    return number * 2'

prints Success jailed 'mypy --strict main.py'
prints Success as_user 'mypy --strict main.py'
