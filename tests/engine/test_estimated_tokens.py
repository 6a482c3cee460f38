from tests.story import Story


def same_sizes(story, **marks):
    story.model(700, announced=("lookup",))
    for lap in range(30):
        story.tool("lookup")
        story.model(1000 + 300 * lap, 0.01, output_tokens=100, announced=("lookup",), **marks)
    return story


def test_estimates_are_no_evidence_of_repetition():
    assert same_sizes(Story()).alerts()
    assert not same_sizes(Story(), tokens_estimated=True).alerts()


def test_budgets_count_estimates():
    assert "budget_exceeded" in same_sizes(Story(budget_tokens=50_000), tokens_estimated=True).alerts()
