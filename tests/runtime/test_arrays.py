"""`parlatory_arrays`, as an evaluator and a candidate import it."""


def test_an_array_crosses_the_wire_and_comes_back_bit_for_bit(lab):
    def script(candidate):
        import numpy as np
        from parlatory_arrays import decode, encode

        candidate.reset()
        sent = np.random.default_rng(0).standard_normal((3, 4))
        back = decode(candidate.call(x=encode(sent)))
        return [back.tobytes() == (-sent.T).tobytes(), back.shape, encode(np.int16([[1], [258]]))]

    def handle(request):
        import parlatory_arrays

        if request["op"] == "call":
            return parlatory_arrays.encode(-parlatory_arrays.decode(request["x"]).T)

    ran = lab.run(script, handle, policy='evaluator.environment.PYTHONPATH = "/elsewhere"')
    form = {"dtype": "int16", "shape": [2, 1], "encoding": "base64", "data": "AQACAQ=="}
    assert ran.value == [True, [4, 3], form]
    assert "parlatory_arrays" in ran.record["start"]["preloaded"]
