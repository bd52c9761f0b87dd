import torch

from rulwatch_models.networks import build
from rulwatch_models.networks.layers import Dense, FlatConvolution
from rulwatch_models.networks.trunks import SelfAttention


def test_the_first_papers_network_has_its_published_size(default):
    network = build(default.bundle.manifest, "bilstm_gru_attention", life_summary=False)
    published = [p for name, p in network.named_parameters() if ".noise." not in name]
    assert sum(parameter.numel() for parameter in published) == 195_937


def test_the_second_papers_members_have_their_published_layers(default):
    members = build(default.bundle.manifest, "bayesian_ensemble", life_summary=False).members
    # The second output, for the noise, is ours.
    sizes = {
        name: [(m.in_features, m.out_features) for m in member.modules() if isinstance(m, Dense)]
        for name, member in members.items()
    }
    assert sizes == {
        "lstm": [(32, 128), (128, 32), (32, 16), (16, 1), (16, 1)],
        "cnn": [(256, 512), (512, 64), (64, 16), (16, 1), (16, 1)],
        "sae": [(420, 256), (256, 128), (128, 16), (16, 1), (16, 1)],
    }
    assert [layer.hidden_size for layer in members["lstm"].trunk.layers] == [128, 64, 32, 32]


def test_the_short_form_of_attention_equals_the_textbook_one():
    torch.manual_seed(0)
    attention, steps = SelfAttention(8), 3 * torch.randn(5, 30, 8)
    query, key, value = attention.query(steps), attention.key(steps), attention.value(steps)
    textbook = torch.nn.functional.scaled_dot_product_attention(query, key, value)[:, -1]
    torch.testing.assert_close(attention(steps), textbook)


def test_a_flat_convolution_is_an_ordinary_one():
    torch.manual_seed(0)
    flat, window = FlatConvolution(4, 6, 3), torch.randn(5, 4, 30)
    ordinary = torch.nn.functional.conv1d(window, flat.weight, flat.bias)
    torch.testing.assert_close(flat(window.unsqueeze(2))[:, :, 0], ordinary)
