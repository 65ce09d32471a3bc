//! Numbers: their points, signs and gaps, and digits that touch. The pens and papers here are not those that
//! the finder was trained on, and the digits are MNIST's test samples.

use image::imageops::{self, FilterType};
use image::{DynamicImage, GrayImage, Luma};
use imageproc::drawing::{draw_filled_circle_mut, draw_filled_ellipse_mut, draw_filled_rect_mut};
use imageproc::rect::Rect;
use mnist_gpu_kernels::reference::random::{draw, symmetric};
use rayon::prelude::*;

use super::pages::{INK, page, predict};
use super::{MODEL, jpeg, photographed, test_digit, text_of};
use crate::support::Sandbox;

crate::tests! {
    Nothing: signed_decimals_are_exact, rows_of_touching_digits_are_exact, a_click_on_the_pad_is_a_point,
        two_rows_on_the_pad_stay_apart, points_signs_and_gaps_are_in_every_output;
}

const ROWS: u32 = 200;

/// A test digit, enlarged by a factor and cropped to its width, with its label.
fn narrow_digit(key: u32, nth: u32, factor: u32) -> (GrayImage, String) {
    let (sample, label) = test_digit(draw(key, nth) as usize % 10_000);
    let large = imageops::resize(&sample, 28 * factor, 28 * factor, FilterType::Lanczos3);
    let columns = || large.enumerate_pixels().filter(|pixel| pixel.2[0] > 40).map(|pixel| pixel.0);
    let (left, right) = (columns().min().unwrap(), columns().max().unwrap());
    (imageops::crop_imm(&large, left, 0, right + 1 - left, large.height()).to_image(), label)
}

fn paste(canvas: &mut GrayImage, ink: &GrayImage, [left, top]: [u32; 2]) {
    for (x, y, ink) in ink.enumerate_pixels() {
        let pixel = &mut canvas[(left + x, top + y)][0];
        *pixel = ink[0].max(*pixel);
    }
}

/// The rows that are not read exactly, of those that `compose` makes from each key.
fn misread(compose: impl Fn(u32) -> (GrayImage, String) + Sync) -> Vec<(u32, String, String)> {
    let (sandbox, _) = (Sandbox::new(), &*MODEL);
    let read = |key: u32| {
        let (ink, wanted) = compose(key);
        (key, wanted, text_of(&sandbox.write(&format!("{key}.jpg"), jpeg(&photographed(&ink, key), None))))
    };
    let wrong: Vec<_> =
        (0..ROWS).into_par_iter().map(read).filter(|(_, wanted, read)| wanted != read).collect();
    println!("{} of {ROWS} rows are exact", ROWS as usize - wrong.len());
    wrong
}

fn signed_decimals_are_exact() {
    let wrong = misread(|key| {
        let (factor, count) = (2 + key % 3, 2 + key / 3 % 3);
        let (mut canvas, mut text, mut left) =
            (GrayImage::new(150 * factor, 50 * factor), String::new(), 12 * factor);
        if key % 2 == 0 {
            draw_filled_rect_mut(
                &mut canvas,
                Rect::at(left as i32, 23 * factor as i32).of_size(9 * factor, 2 * factor),
                INK,
            );
            (text, left) = ("-".into(), left + 13 * factor);
        }
        for nth in 0..count {
            if nth == 1 + draw(key, 9) % (count - 1) {
                let (centre, radius) = (((left + factor) as i32, 34 * factor as i32), factor as i32);
                draw_filled_ellipse_mut(&mut canvas, centre, radius + 1, radius, INK);
                (text, left) = (text + ".", left + 6 * factor);
            }
            let (digit, label) = narrow_digit(key, nth, factor);
            paste(&mut canvas, &digit, [left, (9 + draw(key, 20 + nth) % 3) * factor]);
            (text, left) = (text + &label, left + digit.width() + 4 * factor);
        }
        (canvas, text)
    });
    assert!(wrong.len() * 100 <= 5 * ROWS as usize, "{wrong:?}");
}

/// One digit of each row is moved to the left until it runs into its neighbour.
fn rows_of_touching_digits_are_exact() {
    let wrong = misread(|key| {
        let (key, factor, count) = (key + ROWS, 2 + key % 3, 2 + key / 3 % 3);
        let (mut canvas, mut text, mut right) =
            (GrayImage::new(130 * factor, 50 * factor), String::new(), 20 * factor);
        for nth in 0..count {
            let ((digit, label), top) =
                (narrow_digit(key, nth, factor), (9 + draw(key, 20 + nth) % 3) * factor);
            let meets = |left: &u32| {
                digit
                    .enumerate_pixels()
                    .any(|(x, y, ink)| ink[0] > 128 && canvas[(left + x, top + y)][0] > 128)
            };
            let touching = (0..right).rev().find(meets).filter(|_| nth == 1 + draw(key, 9) % (count - 1));
            let left = touching.unwrap_or(right + 3 * factor);
            paste(&mut canvas, &digit, [left, top]);
            (text, right) = (text + &label, right.max(left + digit.width()));
        }
        (canvas, text)
    });
    assert!(wrong.len() * 100 <= 15 * ROWS as usize, "{wrong:?}");
}

/// Each digit's stroke in a box of 10 by 10.
const STROKES: [&[(i32, i32)]; 10] = [
    &[(5, 0), (2, 1), (0, 5), (2, 9), (5, 10), (8, 9), (10, 5), (8, 1), (5, 0)],
    &[(5, 0), (5, 10)],
    &[(1, 2), (4, 0), (8, 1), (8, 4), (1, 10), (10, 10)],
    &[(1, 1), (6, 0), (9, 2), (4, 5), (9, 6), (9, 9), (5, 10), (1, 9)],
    &[(2, 0), (0, 6), (10, 6), (8, 6), (8, 1), (8, 10)],
    &[(9, 0), (2, 0), (1, 4), (7, 4), (9, 7), (6, 10), (1, 9)],
    &[(7, 0), (2, 3), (1, 8), (5, 10), (9, 8), (8, 5), (2, 6)],
    &[(0, 0), (10, 0), (4, 10)],
    &[(5, 0), (1, 2), (9, 7), (8, 10), (2, 10), (1, 7), (9, 2), (5, 0)],
    &[(9, 1), (4, 0), (0, 2), (2, 5), (9, 4), (9, 1), (8, 10)],
];

/// Draws as the studio's pad does: with a round pen of 16 on 280 by 280.
fn stroke(pad: &mut GrayImage, digit: usize, [left, top]: [i32; 2], [width, height]: [i32; 2]) {
    for ends in STROKES[digit].windows(2) {
        for step in 0..=50 {
            let along = |from: i32, to: i32, side: i32| (from * (50 - step) + to * step) * side / 500;
            let place =
                (left + along(ends[0].0, ends[1].0, width), top + along(ends[0].1, ends[1].1, height));
            draw_filled_circle_mut(pad, place, 8, INK);
        }
    }
}

/// The pad sends its picture at half its size.
fn read_pad(pad: GrayImage, sandbox: &Sandbox) -> String {
    DynamicImage::from(pad).thumbnail(140, 140).save(sandbox.path("pad.png")).unwrap();
    text_of(&sandbox.path("pad.png"))
}

fn a_click_on_the_pad_is_a_point() {
    let sandbox = Sandbox::new();
    for number in 0..100 {
        let (mut pad, height) = (GrayImage::new(280, 280), 100 + 20 * (number as i32 % 3));
        let off = |nth: u32| (6.0 * symmetric(number as u32, nth)) as i32;
        stroke(&mut pad, number / 10, [30 + off(0), 70 + off(1)], [66, height]);
        draw_filled_circle_mut(&mut pad, (138 + off(2), 68 + height + off(3)), 8, Luma([255]));
        stroke(&mut pad, number % 10, [180 + off(4), 70 + off(5)], [66, height]);
        let read = read_pad(pad, &sandbox);
        assert!(read.len() == 3 && read.find('.') == Some(1), "{number} reads {read}");
    }
}

fn two_rows_on_the_pad_stay_apart() {
    let mut pad = GrayImage::new(280, 280);
    for (digit, corner) in [(1, [50, 28]), (2, [150, 28]), (3, [50, 150]), (4, [150, 150])] {
        stroke(&mut pad, digit, corner, [66, 96]);
    }
    assert_eq!(read_pad(pad, &Sandbox::new()), "12/34");
}

fn points_signs_and_gaps_are_in_every_output() {
    let mut ink = page(&[" 61418", "12 34"]);
    draw_filled_circle_mut(&mut ink, (445, 145), 6, INK);
    draw_filled_rect_mut(&mut ink, Rect::at(115, 100).of_size(42, 7), INK);
    let (sandbox, ran) = predict(&photographed(&ink, 6), "");
    assert!(
        ran.stdout.ends_with("\n  -614.18\n  12 34\n") && !ran.stderr.contains("left out"),
        "{}",
        ran.stdout
    );

    let glyphs = sandbox.json("predict model.safetensors page.jpg");
    let column =
        |key: &str| glyphs.as_array().unwrap().iter().map(|glyph| glyph[key].to_string()).collect::<String>();
    assert_eq!(column("label").replace('"', ""), "-614.181234");
    assert_eq!(column("word"), "11111111122");
    assert!(glyphs[0]["kind"] == "mark" && glyphs[1]["kind"] == "digit" && glyphs[4]["runner_up"].is_null());

    let first_row = imageops::crop_imm(&ink, 0, 0, 720, 170).to_image();
    sandbox.write("number.jpg", jpeg(&photographed(&first_row, 6), None));
    sandbox.succeeds("predict model.safetensors number.jpg --csv out.csv");
    assert_eq!(sandbox.text("out.csv"), "ImageId,Label,Uncertain\nnumber.jpg,-614.18,false\n");
}
