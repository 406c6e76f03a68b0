// dx = grad · (softmax(x) − one_hot(label)), for each row.

@group(0) @binding(2) var<storage, read> labels: array<u32>;
@group(0) @binding(3) var<storage, read> saved: array<f32>;
@group(0) @binding(4) var<storage, read> grads: array<f32>;
@group(0) @binding(100) var<storage, read_write> dx: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let label = labels[at(1u, row, 0u)];
    let stats = Stats(saved[at(2u, row, 0u)], saved[at(2u, row, 1u)]);
    let grad = grads[at(3u, row, 0u)];
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let excess = probability(x[at(0u, row, column)], stats) - f32(column == label);
        dx[row * params.width + column] = grad * excess;
    }
}
