from auxtasks import ValueTask


class Idea(ValueTask):
    def cumulant(self, step):
        return step.batch.reward[:, None] + 1
